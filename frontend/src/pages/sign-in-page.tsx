// The page that asks for the token.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { type ClosedReason, session } from "../api/session";
import { submitToken } from "../api/sign-in";
import { RUNS_LINK, splitToken } from "../route";
import { PageLayout } from "../ui/page-layout";
import { useObservable } from "../ui/use-observable";

const EXPLANATIONS: Partial<Record<ClosedReason, string>> = {
  refused: "The server did not accept that token.",
  "worker-token": "That token is for a worker. It lets a machine join runs, and does not open the dashboard.",
  "token-ended": "You were signed out, because your token has expired or was revoked. Ask an admin for a new one.",
};

const LINK_WITHOUT_TOKEN = "That link has no token in it. Paste the token itself.";

export function SignInPage({ reason }: { reason: ClosedReason }) {
  const [token, setToken] = useState("");
  const [lacksToken, setLacksToken] = useState(false);
  const explanation = lacksToken ? LINK_WITHOUT_TOKEN : EXPLANATIONS[reason];
  const field = useRef<HTMLInputElement>(null);
  // A browser honours `autofocus` only once, and the field needs the focus again after each refusal.
  const attempt = useObservable(session);
  useLayoutEffect(() => {
    field.current?.focus();
    field.current?.select();
  }, [attempt, lacksToken]);

  function submit(event: Event) {
    event.preventDefault();
    const address = /https?:\/\/[^\s#]+(#\S*)?/.exec(token);
    const link = address && splitToken(address[1] ?? "");
    setLacksToken(address !== null && !link?.token);
    if (!address) submitToken(token.trim());
    else if (link?.token) {
      submitToken(link.token);
      if (link.hash !== RUNS_LINK) location.replace(link.hash);
    }
  }
  return (
    <PageLayout title="Sign in">
      <form class="card prompt" onSubmit={submit}>
        <h1>Sign in</h1>
        <p>
          Open the link that the server printed when it started, or paste that link or its token here. If the server was
          given <code>SHOAL_TOKEN</code>, that is the token. On a team’s server, use the token that an admin made for
          you.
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
            ref={field}
            value={token}
            onInput={(event) => setToken(event.currentTarget.value)}
          />
        </label>
        <button class="primary">Sign in</button>
      </form>
    </PageLayout>
  );
}
