//! What each kind of caller must be answered.

use cfleet_tests::Reply;

use super::routes::{Access, Route};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Caller {
    /// This caller's token is wrong.
    Nobody,
    /// This viewer may read the owner's work.
    Viewer,
    /// These three are users with a share in the owner's desk, and name that desk.
    DeskViewer,
    Operator,
    Trader,
    User,
    /// This is an API token of the owner's that has no scope.
    ReadToken,
    /// This is an API token of the owner's that has the scope `backtest`.
    BacktestToken,
    /// This is an API token of the owner's that has the scope `trade`.
    TradeToken,
    Admin,
    Owner,
}

impl Caller {
    /// Returns whether the owner's work is hidden from the caller.
    fn is_stranger(self) -> bool {
        matches!(self, Self::User | Self::Admin)
    }

    fn is_token(self) -> bool {
        matches!(self, Self::ReadToken | Self::BacktestToken | Self::TradeToken)
    }

    fn is_below_admin(self) -> bool {
        self.is_colleague() || self == Self::User
    }

    fn is_colleague(self) -> bool {
        matches!(self, Self::Viewer | Self::DeskViewer | Self::Operator | Self::Trader)
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Expected {
    /// The request passes the access check. It may still fail for another reason, such as a conflict.
    Allowed,
    /// The request is refused with one of these statuses.
    Refused(&'static [u16]),
}

const BAD_REQUEST: Expected = Expected::Refused(&[400]);
const UNAUTHORIZED: Expected = Expected::Refused(&[401]);
const FORBIDDEN: Expected = Expected::Refused(&[403]);
const NOT_FOUND: Expected = Expected::Refused(&[404]);
const FORBIDDEN_OR_NOT_FOUND: Expected = Expected::Refused(&[403, 404]);

/// Whether an earlier caller of the same route has deleted what the route names.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Exists,
    Deleted,
}

impl Route {
    /// Returns what the route must answer to the caller.
    pub fn expected(&self, caller: Caller, target: Target) -> Expected {
        // A session is a browser's login, which needs a CSRF token and a cookie. No caller here sends either.
        let is_for_browsers = self.path.ends_with("session");
        match self.access {
            Access::Public if is_for_browsers => FORBIDDEN,
            Access::Public => Expected::Allowed,
            Access::Agent => UNAUTHORIZED,
            _ if caller == Caller::Nobody => UNAUTHORIZED,
            Access::LogOut if is_for_browsers => UNAUTHORIZED,
            Access::AdminRead | Access::AdminWrite if caller.is_below_admin() => FORBIDDEN,
            Access::AdminWrite if caller.is_token() => FORBIDDEN,
            Access::OwnerWrite if caller != Caller::Owner => FORBIDDEN,
            Access::AdminRead
            | Access::AdminWrite
            | Access::OwnerWrite
            | Access::AnyUser
            | Access::LogOut => Expected::Allowed,
            _ => self.expected_for_owned_things(caller, target),
        }
    }

    /// Returns what a route must answer that is about things which belong to one user.
    fn expected_for_owned_things(&self, caller: Caller, target: Target) -> Expected {
        if target == Target::Deleted {
            FORBIDDEN_OR_NOT_FOUND
        } else if self.is_hidden_from(caller) {
            NOT_FOUND
        } else if caller.is_stranger() && self.path.starts_with("/api/sweeps") {
            // The body names the owner's cBot, which a stranger does not have.
            BAD_REQUEST
        } else if self.is_permitted_to(caller) {
            Expected::Allowed
        } else {
            FORBIDDEN
        }
    }

    /// Returns whether the path names something of the owner's that the caller may not know of.
    fn is_hidden_from(&self, caller: Caller) -> bool {
        let names_it_elsewhere =
            ["/api/comparison", "/api/instances/batch", "/api/rollouts", "/api/rollouts/plan"]
                .contains(&self.path);
        let names_one_thing = self.path.contains('{') || names_it_elsewhere;
        // A colleague sees the owner's work, but not the owner's tokens, webhooks and other shares.
        names_one_thing && (caller.is_stranger() || (self.access == Access::Login && caller.is_colleague()))
    }

    /// Returns whether the caller's role and scopes are enough for the route.
    fn is_permitted_to(&self, caller: Caller) -> bool {
        match (self.access, caller) {
            (Access::ReadWork | Access::CheckWork, _) => true,
            (Access::Login, Caller::Viewer) => self.path != "/api/shares",
            (Access::Login, _) => !caller.is_token(),
            (_, Caller::Viewer | Caller::DeskViewer) => false,
            (_, Caller::Operator) => matches!(self.access, Access::StopBacktest | Access::StopTrading),
            (Access::Backtest | Access::StopBacktest, Caller::BacktestToken) => true,
            (Access::Trade | Access::StopTrading, Caller::TradeToken) => true,
            // Either scope is enough to upload a cBot.
            (Access::Backtest, Caller::TradeToken) => self.path == "/api/cbots",
            _ => !caller.is_token(),
        }
    }

    /// Returns whether the reply to this caller must not contain any id of the owner's.
    pub fn must_hide_ids_from(&self, caller: Caller) -> bool {
        // The audit trail and an admin's events may rightly name what others have made.
        let may_name_others =
            self.path.contains("audit") || (caller == Caller::Admin && self.path.ends_with("events"));
        self.access == Access::AnyUser && caller.is_stranger() && !may_name_others
    }
}

/// Returns whether the reply shows that the request has passed the access check.
pub fn was_let_in(reply: &Reply, target: Target) -> bool {
    let is_refusal = [401, 403, 404, 429].contains(&reply.status) || reply.status >= 500;
    // The owner's sweep is no walk-forward, and the owner's instance is no run, so these parts of them do not exist.
    let lacks_that_part = reply.text.contains("does not walk") || reply.text.contains("Only a run has");
    let is_gone = target == Target::Deleted && reply.status == 404;
    !is_refusal || lacks_that_part || is_gone
}

/// Returns the status with which a page of the console must answer a caller who has a valid token.
pub fn expected_page_status(page: &str, caller: Caller) -> u16 {
    let is_for_admins = page.starts_with("/nodes") || page.starts_with("/users");
    if is_for_admins && caller.is_below_admin() {
        403
    } else if !is_for_admins && page.contains('{') && caller.is_stranger() {
        404
    } else {
        200
    }
}
