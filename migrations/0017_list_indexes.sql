-- Indexes for the filters of lists, so that a page is quick however long the history is. Each leaves out the rows that
-- are the most common, for which reading the newest rows in their order soon fills a page.

create index instances_by_state on instances (user_id, state, seq) where sweep_id is null and state <> 'completed';
create index instances_runs on instances (user_id, seq) where kind = 'run';
create index instances_runs_by_end on instances (user_id, lower(name), coalesce(ended_at, 'infinity'))
    where kind = 'run';
create index instances_archived on instances (user_id, seq) where is_archived;
create index instances_named on instances (user_id, seq) where name is not null or group_name is not null;

-- What a search looks through of an instance's cBot, with the account's id at the end. Many instances share one text.
create function cbot_words(cbot jsonb) returns text language sql immutable strict as $$
    select lower(concat_ws(chr(10), cbot->>'name', cbot->>'account', cbot->>'symbol', cbot->>'accountId'))
$$;
create index instances_by_cbot_words on instances (user_id, cbot_words(cbot), seq)
    where sweep_id is null and cbot is not null;

create index events_by_profile on events (profile_id, id) where profile_id is not null;
create index events_by_exact_kind on events (exact_kind, id) where exact_kind is not null;
create index events_by_kind on events (kind, id)
    where kind not in ('instance.queued', 'instance.starting', 'instance.running', 'instance.completed');
