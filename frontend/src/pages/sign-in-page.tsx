// The page that asks for the token.
import { useState } from "preact/hooks";
import type { ClosedReason } from "../api/session";
import { submitToken } from "../api/sign-in";
import { PageLayout } from "../ui/page-layout";

const EXPLANATIONS: Partial<Record<ClosedReason, string>> = {
  refused: "The server did not accept that token.",
  "worker-token": "That token is for a worker. It lets a machine join runs, and does not open the dashboard.",
  "token-ended": "You were signed out, because your token has expired or was revoked. Ask an admin for a new one.",
};

export function SignInPage({ reason }: { reason: ClosedReason }) {
  const explanation = EXPLANATIONS[reason];
  const [token, setToken] = useState("");
  function submit(event: Event) {
    event.preventDefault();
    submitToken(token.trim());
  }
  return (
    <PageLayout title="Sign in">
      <form class="card prompt" onSubmit={submit}>
        <h1>Sign in</h1>
        <p>
          Open the link that the server printed when it started, or paste its token here. If the server was given{" "}
          <code>SHOAL_TOKEN</code>, that is the token. On a team’s server, use the token that an admin made for you.
        </p>
        <p>If someone shared a run with you, open the link that they sent again.</p>
        {explanation && (
          <p class="notice" data-tone="bad" role="alert">
            {explanation}
          </p>
        )}
        <label>
          Token
          <input
            type="password"
            required
            autofocus
            value={token}
            onInput={(event) => setToken(event.currentTarget.value)}
          />
        </label>
        <button class="primary">Sign in</button>
      </form>
    </PageLayout>
  );
}
