import { Duration } from 'aws-cdk-lib';
import * as apigateway from 'aws-cdk-lib/aws-apigateway';
import { type ISecret, Secret } from 'aws-cdk-lib/aws-secretsmanager';
import { Construct } from 'constructs';
import { acknowledge } from '../acknowledge.ts';
import { BundledFunction } from '../bundled-function.ts';
import type { Settings } from '../settings.ts';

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
