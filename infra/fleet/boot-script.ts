/** How long a worker has between SIGTERM and SIGKILL. Spot gives two minutes' notice. */
export const STOP_SECONDS = 100;

/** The user that the image runs as. */
export const WORKER_UID = 10001;

/** An instance's user data. It runs before the ECS agent starts, and must not wait for it. */
export function bootScript(clusterName: string, gpu: boolean): string {
  return `#!/bin/bash
cat >> /etc/ecs/ecs.config <<'END'
ECS_CLUSTER=${clusterName}
ECS_ENABLE_GPU_SUPPORT=${gpu}
ECS_ENABLE_SPOT_INSTANCE_DRAINING=true
ECS_ENABLE_TASK_IAM_ROLE_NETWORK_HOST=true
ECS_ENABLE_AWSLOGS_EXECUTIONROLE_OVERRIDE=true
END

# A model is code, and shares the host's network. Keep it from the instance's own credentials, at every boot.
# If the rule cannot be set, the agent does not start, and no model runs.
mkdir -p /etc/systemd/system/ecs.service.d
cat > /etc/systemd/system/ecs.service.d/tensorlane.conf <<'END'
[Service]
ExecStartPre=/usr/bin/env iptables --wait --insert OUTPUT --destination 169.254.169.254 --match owner --uid-owner ${WORKER_UID} --jump REJECT
END

# However the instance is ended, its worker drains while Docker, the agent and the network are still up.
cat > /etc/systemd/system/tensorlane-drain.service <<'END'
[Unit]
Description=Let the Tensorlane worker drain at shutdown
After=docker.service ecs.service network-online.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/true
ExecStop=/bin/sh -c 'docker ps -q --filter label=com.amazonaws.ecs.task-arn | xargs -r docker stop -t ${STOP_SECONDS}'
TimeoutStopSec=${STOP_SECONDS + 10}

[Install]
WantedBy=multi-user.target
END
systemctl daemon-reload
systemctl enable --now --no-block tensorlane-drain.service
`;
}
