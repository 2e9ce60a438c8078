//! Sharing a desk with colleagues. These use cases are about the caller, whichever desk the request names.

use cfleet_api_types::{NewShare, Page, PageQuery, Role, Share, ShareChange, ShareId, ShareRole};

use super::{Caller, Error, Result, SINGLE_ITEM, Service, page_cursor};
use crate::decide::access::Need;

impl Service {
    /// Lists the shares that the caller has given or been given.
    pub async fn shares(&self, caller: &Caller, page: &PageQuery) -> Result<Page<Share>> {
        Ok(self.store.shares(caller.user.id, None, page_cursor(page)?).await?)
    }

    /// Shares the caller's own desk, or changes a colleague's role on it.
    pub async fn share(&self, caller: &Caller, NewShare { email, role }: NewShare) -> Result<Share> {
        let action = format!("Share the desk with {email} as {role}");
        if caller.user.role == Role::Viewer {
            self.audit(caller, Err(Error::Forbidden("A viewer has no work to share".into())), &action)
                .await?;
        }
        self.permit(caller, Need::Login, action).await?;
        self.check_upgraded("Sharing a desk").await?;
        let unknown = || Error::Invalid(format!("email: there is no user {email}; an admin can add one"));
        let colleague = self.store.user_with_email(&email).await?.ok_or_else(unknown)?;
        if colleague.id == caller.user.id {
            return Err(Error::Invalid("email: is your own".into()));
        } else if colleague.role == Role::Viewer && role != ShareRole::Viewer {
            return Err(Error::Invalid(format!(
                "role: {email} is a viewer of the cluster, and so changes nothing; an admin can make them a user"
            )));
        }
        let id = self.store.set_share(caller.user.id, colleague.id, role).await?;
        self.one_share(caller, id).await
    }

    /// Turns a shared desk's notifications on or off. Only the colleague chooses, so nobody can flood another's chat.
    pub async fn change_share(&self, caller: &Caller, id: ShareId, change: ShareChange) -> Result<Share> {
        let share = self.one_share(caller, id).await?;
        let verb = if change.is_notified { "Get" } else { "Stop getting" };
        self.permit(caller, Need::Webhooks, format!("{verb} the notifications of {}", share.desk)).await?;
        if share.colleague_id != caller.user.id {
            return Err(Error::Conflict(format!(
                "Only {} chooses which notifications they get",
                share.colleague
            )));
        }
        self.check_upgraded("Getting a colleague's notifications").await?;
        self.store.set_share_notified(id, change.is_notified).await?;
        self.one_share(caller, id).await
    }

    /// Ends a share, from either side. What the colleague has started carries on, since it belongs to the desk.
    pub async fn delete_share(&self, caller: &Caller, id: ShareId) -> Result<()> {
        let Share { desk, colleague, .. } = self.one_share(caller, id).await?;
        self.permit(caller, Need::Login, format!("Stop sharing the desk of {desk} with {colleague}")).await?;
        Ok(self.store.delete_share(id).await?)
    }

    async fn one_share(&self, caller: &Caller, id: ShareId) -> Result<Share> {
        let found = self.store.shares(caller.user.id, Some(id), SINGLE_ITEM).await?.items.pop();
        found.ok_or_else(|| Error::no_such("share", id))
    }
}
