-- Stores a copy of a run's home folder. A copy that is `is_unchanged` comes without its archive, because the stored
-- one had the same digest. The statement yields false if that is no longer so.

-- Only the instance's latest attempt writes. The lock keeps a new attempt from being placed until the commit, so that
-- attempt starts with this copy.
with latest as materialized (
    select i.id, number from attempts a join instances i on i.id = a.instance_id
    where a.id = @attempt and number = latest_attempt
    for share of i
),

saved as (
    insert into homes as old
    select id, number, @is_final, @as_of, @digest, @sealed_archive from latest
    on conflict (id) do update
    set attempt = excluded.attempt, is_final = @is_final, as_of = @as_of, digest = @digest,
        sealed_archive = case when @is_unchanged then old.sealed_archive else @sealed_archive end
    -- Among the copies of one attempt, nothing replaces a final one, and only a final one replaces a later one.
    where (old.attempt < excluded.attempt or not old.is_final and (@is_final or old.as_of < @as_of))
      -- The stored archive is kept only if it is still the one that the digest describes.
      and (not @is_unchanged or old.digest = @digest)
)

select not @is_unchanged or exists (select from homes where id = @instance and digest = @digest)
