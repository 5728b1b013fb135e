import { CONSOLE_TAG } from '../../contracts/aws/stack-outputs.ts';
import type { Settings } from '../settings.ts';

/** How long a worker has between SIGTERM and SIGKILL. Spot gives two minutes' notice. */
export const STOP_SECONDS = 100;

/** The user that the image runs as. */
export const WORKER_UID = 10001;

/** An instance with no task has no log and takes no login, so its console is all that `tensorlane status` can read. */
const TO_CONSOLE = `StandardOutput=journal+console
StandardError=journal+console
SyslogIdentifier=${CONSOLE_TAG}`;

/**
 * An instance's user data. It runs before the ECS agent starts, and must not wait for it.
 * It differs with `spot`, so that a change of that setting supersedes the running instances too.
 */
export function bootScript(clusterName: string, { cpuOnly, spot }: Settings): string {
  return `#!/bin/bash
cat >> /etc/ecs/ecs.config <<'END'
ECS_CLUSTER=${clusterName}
ECS_ENABLE_GPU_SUPPORT=${!cpuOnly}
ECS_ENABLE_SPOT_INSTANCE_DRAINING=${spot}
ECS_ENABLE_TASK_IAM_ROLE_NETWORK_HOST=true
ECS_ENABLE_AWSLOGS_EXECUTIONROLE_OVERRIDE=true
ECS_IMAGE_PULL_INACTIVITY_TIMEOUT=5m
END

# A model is code, and shares the host's network. Keep it from the instance's own credentials, at every boot.
# If the rule cannot be set, the agent does not start, and no model runs.
mkdir -p /etc/systemd/system/ecs.service.d
cat > /etc/systemd/system/ecs.service.d/tensorlane.conf <<'END'
[Service]
ExecStartPre=/usr/bin/env iptables --wait --insert OUTPUT --destination 169.254.169.254 --match owner --uid-owner ${WORKER_UID} --jump REJECT
${TO_CONSOLE}
END

# The agent runs in a container, and its own errors, such as having no route to ECS, go only to a file.
cat > /etc/systemd/system/tensorlane-agent-errors.service <<'END'
[Unit]
Description=Copy the errors of the ECS agent to the console

[Service]
ExecStart=/bin/sh -c 'tail -n +1 -F /var/log/ecs/ecs-agent.log 2>/dev/null | grep --line-buffered -E "level=(error|critical)"'
${TO_CONSOLE}

[Install]
WantedBy=multi-user.target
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
systemctl enable --now --no-block tensorlane-drain.service tensorlane-agent-errors.service
`;
}
