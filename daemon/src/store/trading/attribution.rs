//! Which run has opened which position.
//!
//! Positions and `Trade` lines arrive in either order. Each is committed before the attribution is worked out, so the
//! later of the two always sees both.

use cfleet_api_types::BrokerAccountId;
use cfleet_copy_engine::Side;
use cfleet_ctrader_cli::{Opened, TradeLine};
use cfleet_types::{AttemptId, InstanceId};
use postgres_types::Json;
use serde_json::json;

use super::{IS_OF_RUN, RUN_LABEL};
use crate::decide::flattening::RunTrades;
use crate::store::database::{Session, sql};
use crate::store::{Result, Store};

impl Store {
    /// Stores what an attempt's log says that its run has opened.
    pub async fn record_trade_lines(&self, attempt: AttemptId, lines: &[TradeLine]) -> Result<()> {
        let row = |TradeLine { opened, is_buy, units, symbol }: &TradeLine| {
            let (Opened::Position(id) | Opened::Order(id)) = opened;
            let side = if *is_buy { Side::Buy } else { Side::Sell };
            json!({
                "is_order": matches!(opened, Opened::Order(_)),
                "broker_id": id,
                "symbol": symbol,
                "side": side,
                "volume": units,
            })
        };
        let lines = Json(Vec::from_iter(lines.iter().map(row)));
        for account in
            sql!(file "../sql/trading/add_trade_lines.sql", attempt, lines).column(&self.db).await?
        {
            self.attribute_positions(account).await?;
        }
        Ok(())
    }

    pub(super) async fn attribute_positions(&self, account: BrokerAccountId) -> Result<()> {
        let attribute = |session: Session| async move {
            // A reading takes this lock too before it changes the account's positions.
            sql!("select from account_figures where account_id = @account for no key update", account)
                .execute(&session)
                .await?;
            sql!(file "../sql/trading/attribute.sql" with [RUN_LABEL], account).execute(&session).await
        };
        self.db.transaction(attribute).await
    }

    /// Returns what shows which of an account's positions and orders are the run's.
    pub async fn trades_of_run(&self, account: BrokerAccountId, run: InstanceId) -> Result<RunTrades> {
        let Json(trades) = sql!(file "../sql/trading/read_run_trades.sql" with [IS_OF_RUN], account, run)
            .value(&self.db)
            .await?;
        Ok(trades)
    }
}
