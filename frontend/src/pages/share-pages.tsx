// The pages that the holder of a share link sees when the link has ended, or does not open the requested page.
import { leaveShare } from "../api/sign-in";
import { runLink } from "../route";
import { PageLayout } from "../ui/page-layout";

export function ShareEndedPage() {
  return (
    <PageLayout title="Link ended">
      <section class="card prompt">
        <h1>This link has expired or was revoked</h1>
        <p role="alert">It no longer opens its run. Ask the person who shared it for a new one.</p>
        <button onClick={leaveShare}>Sign in with a token</button>
      </section>
    </PageLayout>
  );
}

export function NotSharedPage({ sharedRun }: { sharedRun: string }) {
  return (
    <PageLayout title="Not shared">
      <section class="card prompt">
        <h1>This page was not shared with you</h1>
        <p>Your link opens one run, and nothing else on this server.</p>
        <a href={runLink(sharedRun)}>Back to that run</a>
      </section>
    </PageLayout>
  );
}
