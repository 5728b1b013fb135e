import { CfnOutput, Duration, Stack } from 'aws-cdk-lib';
import * as apigateway from 'aws-cdk-lib/aws-apigateway';
import { Certificate, CertificateValidation } from 'aws-cdk-lib/aws-certificatemanager';
import type { IFunction } from 'aws-cdk-lib/aws-lambda';
import { ARecord, RecordTarget } from 'aws-cdk-lib/aws-route53';
import { ApiGatewayDomain } from 'aws-cdk-lib/aws-route53-targets';
import { type ISecret, Secret } from 'aws-cdk-lib/aws-secretsmanager';
import { Construct } from 'constructs';
import { acknowledge } from '../acknowledge.ts';
import { BundledFunction } from '../bundled-function.ts';
import type { Settings } from '../settings.ts';
import { addErrorReplies } from './error-replies.ts';
import { GATEWAY_TIMEOUT } from './gateway.ts';

export const STAGE_NAME = 'api';

/** What `allowAnonymousPredict` opens, with all that lies below. Any other path stays closed. */
const ANONYMOUS_PATHS = ['v1/models', 'v1/requests', 'v2', 'docs', 'openapi.json'];

/** The HTTPS API in front of the gateway function. */
export class Api extends Construct {
  readonly restApi: apigateway.RestApi;
  /** Without a slash at the end. */
  readonly url: string;
  /** The origin of the playground's page. */
  readonly origin: string;
  readonly tokenSecret?: ISecret;

  constructor(scope: Construct, id: string, gateway: IFunction, settings: Settings) {
    super(scope, id);
    const { stackName, region, urlSuffix } = Stack.of(this);
    this.restApi = new apigateway.RestApi(this, 'RestApi', {
      restApiName: stackName,
      endpointTypes: [apigateway.EndpointType.REGIONAL],
      binaryMediaTypes: ['*/*'],
      // That role is one setting for the whole region, which other stacks may rely on.
      cloudWatchRole: false,
      defaultIntegration: new apigateway.LambdaIntegration(gateway, {
        responseTransferMode: apigateway.ResponseTransferMode.STREAM,
        timeout: GATEWAY_TIMEOUT,
        scopePermissionToMethod: false,
      }),
      deployOptions: {
        stageName: STAGE_NAME,
        throttlingRateLimit: settings.maxRequestsPerSecond,
        throttlingBurstLimit: Math.min(settings.maxRequestsPerSecond, 1000),
      },
    });
    // The stack's own outputs give the URL.
    this.restApi.node.tryRemoveChild('Endpoint');
    const noLogs =
      "API Gateway's logs need a role that is shared by the whole region. The gateway logs each request.";
    acknowledge(this.restApi, {
      APIG1: noLogs,
      APIG6: noLogs,
      APIG2: "The worker checks each request against the model's signature.",
      APIG3: 'A web ACL is billed by the month. Attach one to restApi.deploymentStage to have it.',
      COG4: 'Callers are checked as the auth prop says.',
    });

    const authorization = new Authorization(this, 'Authorization', settings);
    this.tokenSecret = authorization.tokenSecret;
    this.addRoutes(authorization.methodOptions, settings);
    addErrorReplies(this.restApi, settings);

    const { domainName } = settings;
    if (domainName) this.addDomain(domainName, settings);
    const ownHost = `${this.restApi.restApiId}.execute-api.${region}.${urlSuffix}`;
    this.origin = `https://${domainName ?? ownHost}`;
    this.url = domainName ? this.origin : `${this.origin}/${this.restApi.deploymentStage.stageName}`;
  }

  private addRoutes(
    closed: apigateway.MethodOptions,
    { auth, allowAnonymousPredict, corsOrigins }: Settings,
  ): void {
    const open = (resource: apigateway.IResource, method: string, reason: string): void =>
      acknowledge(resource.addMethod(method), { APIG4: reason });
    const mount = (path: string, anonymous: boolean): apigateway.IResource => {
      const top = this.restApi.root.resourceForPath(path);
      for (const resource of [top, top.addResource('{proxy+}')]) {
        if (anonymous) open(resource, 'ANY', 'allowAnonymousPredict is set.');
        else resource.addMethod('ANY', undefined, closed);
        if (corsOrigins.length > 0)
          open(resource, 'OPTIONS', 'Browsers send preflights with no credentials.');
      }
      return top;
    };

    mount('/', false);
    if (allowAnonymousPredict) {
      mount('v1', false);
      for (const path of ANONYMOUS_PATHS) mount(path, true);
    } else if (auth !== 'iam') {
      open(
        mount('docs', false),
        'GET',
        'The page holds no data. It asks for a token, and fetches the rest with that.',
      );
    }
  }

  private addDomain(domainName: string, { certificate, hostedZone }: Settings): void {
    const domain = this.restApi.addDomainName('Domain', {
      domainName,
      securityPolicy: apigateway.SecurityPolicy.TLS_1_2,
      certificate:
        certificate ??
        new Certificate(this, 'Certificate', {
          domainName,
          validation: CertificateValidation.fromDns(hostedZone),
        }),
    });
    if (hostedZone) {
      const target = RecordTarget.fromAlias(new ApiGatewayDomain(domain));
      new ARecord(this, 'Record', { zone: hostedZone, recordName: `${domainName}.`, target });
    } else {
      const description = `Point a CNAME record for ${domainName} here`;
      new CfnOutput(this, 'DomainTarget', { description, value: domain.domainNameAliasDomainName });
    }
  }
}

/** How API Gateway checks a caller, before the gateway function runs. */
export class Authorization extends Construct {
  readonly methodOptions: apigateway.MethodOptions;
  readonly tokenSecret?: ISecret;

  constructor(scope: Construct, id: string, { auth, userPool, logRetention }: Settings) {
    super(scope, id);
    if (userPool) {
      const authorizer = new apigateway.CognitoUserPoolsAuthorizer(this, 'Cognito', {
        cognitoUserPools: [userPool],
      });
      this.methodOptions = { authorizationType: apigateway.AuthorizationType.COGNITO, authorizer };
    } else if (auth === 'token') {
      this.tokenSecret = new Secret(this, 'Token', {
        description: 'The bearer token of the Tensorlane API',
        generateSecretString: { passwordLength: 48, excludePunctuation: true },
      });
      acknowledge(this.tokenSecret, {
        SMG4: 'Callers hold copies of the token, so only its owner can time a change.',
      });
      const check = new BundledFunction(this, 'Check', {
        bundle: 'authorizer',
        logRetention,
        timeout: Duration.seconds(10),
        environment: { TENSORLANE_TOKEN_SECRET: this.tokenSecret.secretArn },
      });
      this.tokenSecret.grantRead(check.role);
      const authorizer = new apigateway.TokenAuthorizer(this, 'Bearer', { handler: check.function });
      this.methodOptions = { authorizationType: apigateway.AuthorizationType.CUSTOM, authorizer };
    } else {
      this.methodOptions = { authorizationType: apigateway.AuthorizationType.IAM };
    }
  }
}
