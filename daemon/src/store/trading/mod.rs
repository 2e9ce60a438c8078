//! Linked accounts as traders see them: their figures, their watches and their flattenings.
//!
//! Amounts go in and out as text inside JSON, which keeps every digit.

mod accounts;
mod attribution;
mod events;
mod figures;
mod flattenings;
mod profit;
mod token;
mod watches;

pub use self::accounts::AccountRow;
pub use self::figures::{FigureState, Reading, StoredDeal, StoredPosition};
pub use self::flattenings::{FlatteningOrder, NewFlattening};
pub use self::profit::{BotSums, DayWindows};
pub use self::token::WatchToken;
pub use self::watches::WatchAssignment;

/// The row `p` of `account_positions`, as the JSON of an optional [`cfleet_api_types::Attribution`].
const ATTRIBUTION: &str = "case when p.evidence is not null then jsonb_build_object(
    'name', p.owner, 'runId', p.run_id, 'profileId', p.profile_id, 'evidence', p.evidence) end";

/// What a run `i` is called in messages and reports.
const RUN_LABEL: &str = "coalesce(i.name, left(i.id::text, 8))";

/// The condition that the row `p` of `account_positions` is attributed to `@run`, or to another run of its name.
const IS_OF_RUN: &str = "(p.run_id = @run
    or p.run_id is not null and lower(p.owner) = (select lower(name) from instances where id = @run))";

/// The condition that the row `w` of `watched_accounts` is that of a [`WatchToken`], and that the token is not stale.
const MATCHES_TOKEN: &str = "w.id = @account and w.holder = @holder and w.generation = @generation";

/// Why nobody hosts the row `w` of `watched_accounts`. It is null if a replica does.
const WHY_UNHOSTED: &str = "case
    when w.holder is null then
        coalesce(w.hosting_problem, 'Waiting for a host, which is a replica with `copy.enabled` and room')
    when w.lease_expires_at <= now() or exists (select from copy_supervisors where id = w.holder and overdue_at < now())
        then format('Its host, %s, has gone quiet', w.holder_name)
    end";

/// The row `f` of `flattenings` as the JSON of a [`cfleet_api_types::Flattening`]. `a` and `w` are its account's rows.
const FLATTENING: &str = "jsonb_build_object(
    'id', f.id, 'account', {ACCOUNT}, 'runId', f.run_id, 'runName', f.run_name, 'reason', f.reason, 'state', f.state,
    'progress', f.progress, 'askedAt', f.asked_at, 'endedAt', f.ended_at,
    'waitReason', case when f.ended_at is null then {WHY_WAITING} end)";

/// What the unfinished row `f` of `flattenings` is waiting for. `w` is its account's row.
const WHY_WAITING: &str = "case
    when f.id not in (select id from due_flattenings)
        then 'It is from before the cluster was held; ask for it again, or resume the cluster'
    else coalesce({WHY_UNHOSTED}, f.obstacle)
    end";
