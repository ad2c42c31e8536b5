-- A run now says where it was forked from. A damaged row is left for its run to report.
UPDATE runs SET body = json_insert(body, '$.forked_from', NULL) WHERE json_valid(body);
