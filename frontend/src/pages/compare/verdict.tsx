// Says which of the compared runs is the best, and whether their scores can be compared.
import * as format from "../../format";
import { runLink } from "../../route";
import { primaryMetric } from "../../scores";
import { type ComparedRun, runLabel } from "./compared-runs";
import { validatesOnTrainingRows, validationIdentity } from "./differences";
import { haveMixedScores } from "./winner";

interface Props {
  comparedRuns: readonly ComparedRun[];
  winners: readonly ComparedRun[];
}

export function Verdict({ comparedRuns, winners }: Props) {
  const [winner] = winners;
  const best = winner?.run.best_validation;
  const score = best && primaryMetric(best);
  const identities = comparedRuns.map(validationIdentity).filter((identity) => identity !== null);
  const leaking = comparedRuns.filter(validatesOnTrainingRows);
  const cautions = [
    leaking.length > 0 &&
      `Validated on rows that ${leaking.length > 1 ? "they" : "it"} trained on, and so not comparable: ${leaking.map(runLabel).join(", ")}.`,
    new Set(identities).size > 1 &&
      "These runs differ in their validation rows, or in how those were read, so their scores may not be comparable.",
    haveMixedScores(comparedRuns) && "These runs are ranked by different metrics, so none is marked as the best.",
  ].filter((text) => text !== false);
  const assurance = identities.length > 1 && "The scores come from the same validation rows, so they can be compared.";
  if (comparedRuns.length < 2 || (!score && cautions.length === 0 && !assurance)) return null;
  return (
    <section class="notice verdict" data-tone={cautions.length > 0 ? "warn" : "good"} aria-label="Verdict">
      {score && (
        <p>
          <a href={runLink(winner.run.id)}>{runLabel(winner)}</a> has the best {score.name}: {score.value} at step{" "}
          {format.count(best.step)}.
          {winners.length > 1 && ` It ties with ${format.plural(winners.length - 1, "other run")}.`}
        </p>
      )}
      <p>{cautions.join(" ") || assurance}</p>
    </section>
  );
}
