-- A spec now has a `topology`, and a timeline has `peers`. A damaged row is left for its run to report.
UPDATE runs SET
    body = json_insert(body, '$.spec.topology', 'auto'),
    intent = json_insert(intent, '$.timeline.peers', json('[]'))
WHERE json_valid(body) AND json_valid(intent);
