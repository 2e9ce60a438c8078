-- Records what a node says that its containers are doing. It yields a row for each attempt that it changed, which says
-- whether the activity is a new one.
with changed as materialized (
    select heard.*,
           -- A new activity makes a review due at once.
           case when (a.activity, a.exact_activity) is distinct from (heard.activity, heard.exact_activity)
                then now() end as due,
           -- New crashes of a run's handlers are reported, but at most once in the interval.
           is_run and crashes > handler_crashes
               and coalesce(crashes_reported_at < now() - @report_interval, true) as is_reported
    from jsonb_to_recordset(@reports)
        as heard (id uuid, activity text, exact_activity text, percent int, crashes int, crash text)
    join attempts a using (id)
    -- A node can speak only for its own attempts.
    where node_id = @node and ended_at is null
      and (crashes > handler_crashes
           or (a.activity, a.exact_activity, a.percent)
              is distinct from (heard.activity, heard.exact_activity, heard.percent))
    -- Waiting could deadlock with a heartbeat, and the next report repeats whatever is skipped.
    for no key update of a skip locked
),

written as (
    update attempts a
    set activity = c.activity, exact_activity = c.exact_activity, percent = c.percent,
        review_at = least(review_at, due), check_at = least(check_at, due),
        handler_crashes = greatest(handler_crashes, crashes),
        latest_handler_crash = coalesce(crash, latest_handler_crash),
        crashes_reported_at = case when is_reported then now() else crashes_reported_at end
    from changed c
    where a.id = c.id
    returning instance_id, number, due, is_reported, crashes, crash
),

logged as (
    insert into events (kind, exact_kind, message, instance_id, attempt, node_id)
    select {EventKind::InstanceUnhealthy}, {EventKind::InstanceCrashing},
           format('The cBot keeps running, but its event handlers crash (%s so far): %s', crashes, crash),
           instance_id, number, @node
    from written
    where is_reported
)

select due is not null from written
