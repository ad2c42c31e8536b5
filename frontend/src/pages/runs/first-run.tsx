// Explains how to start a run, in place of the list, while the server has none.
import logo from "../../logo.svg";
import { API_LINK, NEW_RUN_LINK } from "../../route";
import { Icon } from "../../ui/icon";

export function FirstRun({ canStart }: { canStart: boolean }) {
  return (
    <section class="card prompt">
      <img src={logo} alt="" width="48" height="48" />
      <h1>No runs yet</h1>
      {canStart ? (
        <>
          <p>Drop a table or a zip of images, pick what to predict, and watch it train.</p>
          <a class="button primary" href={NEW_RUN_LINK}>
            <Icon name="plus" />
            New run
          </a>
          <p>
            Runs that you start through <a href={API_LINK}>the API</a> appear here too. No data at hand?{" "}
            <code>shoal demo</code> trains on built-in handwritten digits.
          </p>
        </>
      ) : (
        <p>They appear here as soon as they start.</p>
      )}
    </section>
  );
}
