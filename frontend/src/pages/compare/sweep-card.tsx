// Plots a result against a setting, for all the compared runs.
import * as format from "../../format";
import { settingText } from "../../params";
import { useViewParams } from "../../route";
import { allKeys, describeResult, formatValue, isPercentage, runResults, runSettings } from "../../run-values";
import { primaryMetricKey } from "../../scores";
import { Card } from "../../ui/card";
import { type ComparedRun, MAX_OVERLAID, runLabel } from "./compared-runs";
import { seriesColour } from "./run-name";
import { scoreAxis, settingAxis } from "./sweep-axis";
import { type SweepDot, SweepPlot } from "./sweep-plot";
import { numberTick, percentTick } from "./ticks";

interface Props {
  comparedRuns: readonly ComparedRun[];
  winners: readonly ComparedRun[];
  log: boolean;
}

export function SweepCard({ comparedRuns, winners, log }: Props) {
  const [params, setParams] = useViewParams();
  const results = comparedRuns.map(({ run }) => runResults(run));
  const settings = comparedRuns.map(({ run }) => runSettings(run));
  const resultKeys = allKeys(results);
  const settingKeys = variedKeys(settings);
  const best = (winners[0] ?? comparedRuns.find(({ run }) => run.best_validation))?.run.best_validation;
  const scoreKey = params.get("score") ?? (best ? `validation.${primaryMetricKey(best)}` : resultKeys[0]);
  const settingKey = params.get("by") ?? settingKeys[0];
  if (scoreKey === undefined || settingKey === undefined) return null;

  const dots = comparedRuns.flatMap((item, index): SweepDot[] => {
    const score = results[index]?.get(scoreKey);
    const setting = settings[index]?.get(settingKey);
    if (score == null || setting === undefined) return [];
    const isWinner = winners.includes(item);
    const step = (item.run.best_validation ?? item.run.validation)?.step;
    const when = scoreKey.startsWith("validation.") ? ` at step ${format.count(step)}` : "";
    const values = `${formatValue(scoreKey, score)}${when}, with ${settingKey} ${settingText(setting)}`;
    const description = `${runLabel(item)}${isWinner ? " (best)" : ""}: ${values}`;
    const colour = index < MAX_OVERLAID ? seriesColour(index) : "--series-other";
    return [{ id: item.run.id, description, setting, score, colour, isWinner }];
  });
  const x = settingAxis(dots.map(({ setting }) => setting));
  const scores = dots.map(({ score }) => score);
  const leftOut = comparedRuns.length - dots.length;
  const menus = (
    <div class="toolbar">
      <KeyMenu label="Score" keys={resultKeys} value={scoreKey} onChange={(score) => setParams({ score })} />
      <span class="muted">against</span>
      <KeyMenu label="Setting" keys={settingKeys} value={settingKey} onChange={(by) => setParams({ by })} />
    </div>
  );
  return (
    <Card title="Sweep" class="sweep" aside={menus}>
      {dots.length > 0 && (
        <SweepPlot
          label={`${scoreKey} against ${settingKey}, for ${format.plural(dots.length, "run")}`}
          dots={dots}
          x={x}
          y={isPercentage(scoreKey) ? scoreAxis(scores, false, percentTick) : scoreAxis(scores, log, numberTick)}
        />
      )}
      <small>
        Each dot is a run’s value ({describeResult(scoreKey)}).
        {x.isLog && " The setting’s axis is logarithmic."}
        {leftOut > 0 && ` Left out for lack of the setting or a finite score: ${format.plural(leftOut, "run")}.`}
      </small>
    </Card>
  );
}

/** Lists the settings that differ among the runs. Numbers come first, and then those that take the most values. */
function variedKeys(settings: readonly Map<string, unknown>[]): string[] {
  return allKeys(settings)
    .map((key) => {
      const values = settings.map((each) => each.get(key));
      const isNumeric = values.every((value) => value === undefined || typeof value === "number");
      const rank = key.endsWith("seed") ? 0 : isNumeric ? 2 : 1;
      return { key, rank, count: new Set(values.map(settingText)).size };
    })
    .filter(({ count }) => count > 1)
    .sort((a, b) => b.rank - a.rank || b.count - a.count)
    .map(({ key }) => key);
}

interface MenuProps {
  label: string;
  keys: readonly string[];
  value: string;
  onChange: (key: string) => void;
}

function KeyMenu({ label, keys, value, onChange }: MenuProps) {
  return (
    <select aria-label={label} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
      {[...new Set([...keys, value])].map((key) => (
        <option key={key} value={key}>
          {key}
        </option>
      ))}
    </select>
  );
}
