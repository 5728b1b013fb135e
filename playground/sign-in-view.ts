import { hasToken, saveToken } from './api.ts';
import { h, icon, notice } from './dom.ts';

/** Asks for a token. `refusal` is what the deployment said to the last one. */
export function signInView(refusal: string, done: () => void): HTMLElement {
  const token = h('input', {
    type: 'password',
    required: true,
    autocomplete: 'off',
    ariaLabel: 'Token',
    placeholder: 'Token',
    pattern: '[ -~]+',
  });
  const onsubmit = (event: Event): void => {
    event.preventDefault();
    saveToken(token.value.trim().replace(/^Bearer\s+/i, ''));
    done();
  };
  return h(
    'form',
    { className: 'card sign-in', onsubmit },
    icon('lock'),
    h('h1', '', 'Sign in'),
    h(
      'p',
      'hint',
      "Paste the deployment's bearer token, or an ID token from its Cognito user pool. It stays in this tab.",
    ),
    hasToken() && notice(`That token was refused: ${refusal}`),
    token,
    h('button', 'primary', 'Continue'),
    h(
      'p',
      'hint',
      'If the deployment uses IAM, run ',
      h('code', '', 'tensorlane proxy'),
      ' and open /docs there.',
    ),
  );
}
