-- Stores a release's rules. It deletes none, so the kinds that only a later release knows keep theirs.
insert into notification_rules as old (kind, notifies, needs_pause_reason, topic_subject, topic_name, release)
select kind, notifies, needs_pause_reason, topic_subject, topic_name, @release::integer[]
from jsonb_populate_recordset(null::notification_rules, @rules)
on conflict (kind) do update
set notifies = excluded.notifies,
    needs_pause_reason = excluded.needs_pause_reason,
    topic_subject = excluded.topic_subject,
    topic_name = excluded.topic_name,
    release = excluded.release
-- An older replica that restarts during an upgrade does not undo the rules of a newer one.
where old.release <= excluded.release
