import { randomUUID } from 'node:crypto';
import { startServer } from '../../support/processes.ts';
import { resourcesOf } from '../template.ts';

/** Plays the template's REST API, whose routes all have one authorizer and one streaming integration. */
export function startApiGateway(template, invoke) {
  const [{ StageName: stage }] = resourcesOf(template, 'ApiGateway::Stage');
  const [{ AuthorizerUri }] = resourcesOf(template, 'ApiGateway::Authorizer');
  const { Integration } = resourcesOf(template, 'ApiGateway::Method').find(
    ({ HttpMethod }) => HttpMethod === 'ANY',
  );
  const functionIn = (uri) => /functions\/(.*)\/[\w-]*invocations$/.exec(uri)[1];

  return startServer(async (request, response, body) => {
    const { method, headers } = request;
    const { pathname, searchParams } = new URL(request.url, 'http://host');
    const methodArn = `arn:aws:execute-api:region:account:id/${stage}/${method}${pathname}`;
    const verdict = await invoke(functionIn(AuthorizerUri), {
      authorizationToken: headers.authorization ?? '',
      methodArn,
    });
    if (!verdict.ok) return response.writeHead(401).end('{"error":"Unauthorized"}');

    const query = [...searchParams.keys()].map((name) => [name, searchParams.getAll(name)]);
    const result = await invoke(functionIn(Integration.Uri), {
      httpMethod: method,
      path: pathname.slice(stage.length + 1),
      headers: { ...headers, 'x-forwarded-proto': 'http' },
      multiValueQueryStringParameters: query.length > 0 ? Object.fromEntries(query) : null,
      body: body.length > 0 ? body.toString('base64') : null,
      isBase64Encoded: body.length > 0,
      requestContext: { requestId: randomUUID(), stage, path: pathname, authorizer: await verdict.json() },
    });
    const stream = Buffer.from(await result.arrayBuffer());
    const preludeEnd = stream.indexOf(Buffer.alloc(8));
    const prelude = JSON.parse(stream.subarray(0, preludeEnd));
    response.writeHead(prelude.statusCode, prelude.headers).end(stream.subarray(preludeEnd + 8));
  }).then((origin) => `${origin}/${stage}`);
}
