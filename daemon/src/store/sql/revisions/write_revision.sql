-- Replaces a run's definition, and adds the new one to its history. The transaction has already given the run's row its
-- new number and its new schedule, and so has its lock.
with redefined as (
    update instances
    set image = @image, needs = @needs, labels = @labels, memory_mib = @memory_mib, priority = @priority, lane = @lane,
        policy = @policy, cbot = @cbot, group_name = @group,
        -- A cBot or an account that has been deleted becomes null, so that the start fails and says why.
        cbot_id = (select id from cbots where id = @cbot_id for key share),
        account_id = (select id from accounts where id = @account_id for key share)
    where id = @run
    returning run_revision
),
specified as (
    insert into instance_specs values (@run, @sealed_spec) on conflict (id) do update set sealed_spec = @sealed_spec
)
insert into revisions (id, instance_id, number, author_id, cause, restores, sealed_definition, sealed_options)
select @id, @run, run_revision, @author, @cause, @restores, @sealed_definition, @sealed_options from redefined
