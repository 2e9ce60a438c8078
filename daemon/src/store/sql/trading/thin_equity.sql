-- Thins the samples that have been thinned `@done` times and are old enough. Only whole stretches are taken, and each
-- keeps its lowest, its highest and its last sample.
with oldest as (
    select start_of_stretch(@stretch, min(at)) as at from equity_samples where thinnings = @done
), ranked as materialized (
    select account_id, at, least(
        row_number() over (stretch order by equity, at),
        row_number() over (stretch order by equity desc, at),
        row_number() over (stretch order by at desc)) as place
    from equity_samples
    where thinnings = @done
      and at < start_of_stretch(@stretch, now() - @age)
      -- A backlog is worked off a part at a time.
      and at < (select at + 24 * @stretch from oldest)
      -- Two replicas would only wait for each other's rows.
      and (select pg_try_advisory_xact_lock(hashtext('thin_equity')))
    window stretch as (partition by account_id, start_of_stretch(@stretch, at))
), dropped as (
    delete from equity_samples s using ranked r where (s.account_id, s.at) = (r.account_id, r.at) and place > 1
)
update equity_samples s set thinnings = @done + 1
from ranked r where (s.account_id, s.at) = (r.account_id, r.at) and place = 1
