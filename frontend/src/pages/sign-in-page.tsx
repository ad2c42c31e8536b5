// The page that asks for the token.
import { useState } from "preact/hooks";
import { submitToken } from "../api/sign-in";
import { PageLayout } from "../ui/page-layout";

export function SignInPage({ refused }: { refused: boolean }) {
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
          <code>SHOAL_TOKEN</code>, that is the token.
        </p>
        <p>If someone shared a run with you, open the link that they sent again.</p>
        {refused && (
          <p class="notice" data-tone="bad" role="alert">
            The server did not accept that token.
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
