//! The shares that colleagues have in each other's desks.

use cfleet_api_types::{Page, Role, Share, ShareId, ShareRole};
use cfleet_types::{Name, UserId};

use super::database::{from_row, sql};
use super::{PageCursor, Result, Store};

from_row!(Share { id, desk_id, desk, colleague_id, colleague, role, is_notified });

/// Selects shares. A statement appends its own `where`.
const SHARES: &str = "
    select s.*, desk.email as desk, colleague.email as colleague
    from shares s join users desk on desk.id = desk_id join users colleague on colleague.id = colleague_id";

impl Store {
    /// Lists the shares that the user has given or been given, or only the one with the id `only`.
    pub async fn shares(
        &self,
        user: UserId,
        only: Option<ShareId>,
        cursor: PageCursor,
    ) -> Result<Page<Share>> {
        let rows = sql!(
            "{SHARES} where @user in (desk_id, colleague_id) and s.id = coalesce(@only, s.id) and s.seq < @before
             order by s.seq desc limit @limit" with [SHARES],
            user,
            only,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }

    /// Returns the colleague's share in the desk of the user with this id or e-mail address.
    pub async fn share_in(&self, colleague: UserId, desk: &Name) -> Result<Option<Share>> {
        sql!(
            "{SHARES} where colleague_id = @colleague and lower(@desk) in (desk_id::text, lower(desk.email))"
                with [SHARES],
            colleague,
            desk,
        )
        .prepared()
        .first(&self.db)
        .await
    }

    /// Returns the roles of the users whose desks the colleague has a share in, apart from the user `except`.
    pub async fn roles_behind_shares(&self, colleague: UserId, except: UserId) -> Result<Vec<Role>> {
        sql!(
            "select u.role from shares join users u on u.id = desk_id
             where colleague_id = @colleague and desk_id <> @except",
            colleague,
            except,
        )
        .column(&self.db)
        .await
    }

    /// Gives the colleague this role on the desk, whether or not they had one.
    pub async fn set_share(&self, desk: UserId, colleague: UserId, role: ShareRole) -> Result<ShareId> {
        sql!(
            "insert into shares (desk_id, colleague_id, role) values (@desk, @colleague, @role)
             on conflict (colleague_id, desk_id) do update set role = @role returning id",
            desk,
            colleague,
            role,
        )
        .value(&self.db)
        .await
    }

    pub async fn set_share_notified(&self, id: ShareId, is_notified: bool) -> Result<()> {
        sql!("update shares set is_notified = @is_notified where id = @id", id, is_notified)
            .execute(&self.db)
            .await
    }

    /// Ends a share. A viewer who was watching that desk no longer does.
    pub async fn delete_share(&self, id: ShareId) -> Result<()> {
        sql!(
            "with deleted as (delete from shares where id = @id returning desk_id, colleague_id)
             update users set watches = null from deleted where users.id = colleague_id and watches = desk_id",
            id,
        )
        .execute(&self.db)
        .await
    }
}
