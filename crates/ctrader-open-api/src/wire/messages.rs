//! Requests, replies and events, each with its payload type.

use super::models::*;

messages! {
    /// An error of the connection that concerns no account.
    CommonErrorRes = 50 {
        #[prost(string, required, tag = 2)] error_code: String,
        #[prost(string, optional, tag = 3)] description: Option<String>,
    }
    /// Keeps an idle connection open. Both sides send it.
    HeartbeatEvent = 51 {}
    /// Logs the application in, which must come first on a connection.
    ApplicationAuthReq = 2100 {
        #[prost(string, required, tag = 2)] client_id: String,
        #[prost(string, required, tag = 3)] client_secret: String,
    }
    /// Confirms the application's login.
    ApplicationAuthRes = 2101 {}
    /// Logs an account in on this connection.
    AccountAuthReq = 2102 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(string, required, tag = 3)] access_token: String,
    }
    /// Confirms an account's login.
    AccountAuthRes = 2103 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
    }
    /// Asks for the server's version, which serves to probe the connection.
    VersionReq = 2104 {}
    /// Gives the server's version.
    VersionRes = 2105 {
        #[prost(string, required, tag = 2)] version: String,
    }
    /// Places a market or a pending order. An execution event answers it.
    NewOrderReq = 2106 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, required, tag = 3)] symbol_id: i64,
        #[prost(enumeration = "OrderType", required, tag = 4)] order_type: i32,
        #[prost(enumeration = "TradeSide", required, tag = 5)] trade_side: i32,
        #[prost(int64, required, tag = 6)] volume: i64,
        #[prost(double, optional, tag = 7)] limit_price: Option<f64>,
        #[prost(double, optional, tag = 8)] stop_price: Option<f64>,
        #[prost(enumeration = "TimeInForce", optional, tag = 9)] time_in_force: Option<i32>,
        #[prost(int64, optional, tag = 10)] expiration_timestamp: Option<i64>,
        #[prost(double, optional, tag = 11)] stop_loss: Option<f64>,
        #[prost(double, optional, tag = 12)] take_profit: Option<f64>,
        #[prost(double, optional, tag = 14)] base_slippage_price: Option<f64>,
        #[prost(int32, optional, tag = 15)] slippage_in_points: Option<i32>,
        #[prost(string, optional, tag = 16)] label: Option<String>,
        #[prost(int64, optional, tag = 17)] position_id: Option<i64>,
        #[prost(string, optional, tag = 18)] client_order_id: Option<String>,
        #[prost(int64, optional, tag = 19)] relative_stop_loss: Option<i64>,
        #[prost(int64, optional, tag = 20)] relative_take_profit: Option<i64>,
        #[prost(bool, optional, tag = 22)] trailing_stop_loss: Option<bool>,
    }
    /// Reports that a trailing stop has moved.
    TrailingSLChangedEvent = 2107 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, required, tag = 3)] position_id: i64,
        #[prost(int64, required, tag = 4)] order_id: i64,
        #[prost(double, required, tag = 5)] stop_price: f64,
        #[prost(int64, required, tag = 6)] utc_last_update_timestamp: i64,
    }
    /// Cancels a pending order.
    CancelOrderReq = 2108 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, required, tag = 3)] order_id: i64,
    }
    /// Changes a pending order.
    AmendOrderReq = 2109 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, required, tag = 3)] order_id: i64,
        #[prost(int64, optional, tag = 4)] volume: Option<i64>,
        #[prost(double, optional, tag = 5)] limit_price: Option<f64>,
        #[prost(double, optional, tag = 6)] stop_price: Option<f64>,
        #[prost(int64, optional, tag = 7)] expiration_timestamp: Option<i64>,
        #[prost(double, optional, tag = 8)] stop_loss: Option<f64>,
        #[prost(double, optional, tag = 9)] take_profit: Option<f64>,
        #[prost(int32, optional, tag = 10)] slippage_in_points: Option<i32>,
        #[prost(bool, optional, tag = 14)] trailing_stop_loss: Option<bool>,
    }
    /// Replaces a position's stop loss and take profit.
    AmendPositionSLTPReq = 2110 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, required, tag = 3)] position_id: i64,
        #[prost(double, optional, tag = 4)] stop_loss: Option<f64>,
        #[prost(double, optional, tag = 5)] take_profit: Option<f64>,
        #[prost(bool, optional, tag = 8)] trailing_stop_loss: Option<bool>,
    }
    /// Closes all or a part of a position.
    ClosePositionReq = 2111 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, required, tag = 3)] position_id: i64,
        #[prost(int64, required, tag = 4)] volume: i64,
    }
    /// Asks for the broker's currencies and other assets.
    AssetListReq = 2112 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
    }
    /// Lists the broker's assets.
    AssetListRes = 2113 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(message, repeated, tag = 3)] asset: Vec<Asset>,
    }
    /// Asks which symbols an account has.
    SymbolsListReq = 2114 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
    }
    /// Lists an account's symbols, without their details.
    SymbolsListRes = 2115 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(message, repeated, tag = 3)] symbol: Vec<LightSymbol>,
    }
    /// Asks for the details of some symbols.
    SymbolByIdReq = 2116 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, repeated, packed = "false", tag = 3)] symbol_id: Vec<i64>,
    }
    /// Gives the details of some symbols.
    SymbolByIdRes = 2117 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(message, repeated, tag = 3)] symbol: Vec<Symbol>,
    }
    /// Asks how one asset is converted to another.
    SymbolsForConversionReq = 2118 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, required, tag = 3)] first_asset_id: i64,
        #[prost(int64, required, tag = 4)] last_asset_id: i64,
    }
    /// Lists the symbols that lead from one asset to another, in order.
    SymbolsForConversionRes = 2119 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(message, repeated, tag = 3)] symbol: Vec<LightSymbol>,
    }
    /// Reports that the details of some symbols have changed.
    SymbolChangedEvent = 2120 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, repeated, packed = "false", tag = 3)] symbol_id: Vec<i64>,
    }
    /// Asks for an account's balance and properties.
    TraderReq = 2121 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
    }
    /// Gives an account's balance and properties.
    TraderRes = 2122 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(message, required, tag = 3)] trader: Trader,
    }
    /// Asks what an account has open.
    ReconcileReq = 2124 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
    }
    /// Lists an account's open positions and working orders.
    ReconcileRes = 2125 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(message, repeated, tag = 3)] position: Vec<Position>,
        #[prost(message, repeated, tag = 4)] order: Vec<Order>,
    }
    /// Reports that an order was accepted, changed, filled or ended, or that the balance has changed.
    ExecutionEvent = 2126 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(enumeration = "ExecutionType", required, tag = 3)] execution_type: i32,
        #[prost(message, optional, tag = 4)] position: Option<Position>,
        #[prost(message, optional, tag = 5)] order: Option<Order>,
        #[prost(message, optional, tag = 6)] deal: Option<Deal>,
        #[prost(message, optional, tag = 8)] deposit_withdraw: Option<DepositWithdraw>,
        #[prost(string, optional, tag = 9)] error_code: Option<String>,
        #[prost(bool, optional, tag = 10)] is_server_event: Option<bool>,
    }
    /// Asks for an event with each new price of some symbols.
    SubscribeSpotsReq = 2127 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, repeated, packed = "false", tag = 3)] symbol_id: Vec<i64>,
    }
    /// Confirms a subscription to prices.
    SubscribeSpotsRes = 2128 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
    }
    /// Reports a new bid, a new ask or both, in units of 1/100000.
    SpotEvent = 2131 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, required, tag = 3)] symbol_id: i64,
        #[prost(uint64, optional, tag = 4)] bid: Option<u64>,
        #[prost(uint64, optional, tag = 5)] ask: Option<u64>,
    }
    /// Refuses a trading request.
    OrderErrorEvent = 2132 {
        #[prost(int64, required, tag = 5)] ctid_trader_account_id: i64,
        #[prost(string, required, tag = 2)] error_code: String,
        #[prost(string, optional, tag = 7)] description: Option<String>,
    }
    /// Asks for the deals of a window of time.
    DealListReq = 2133 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, required, tag = 3)] from_timestamp: i64,
        #[prost(int64, required, tag = 4)] to_timestamp: i64,
    }
    /// Lists deals, including those that never filled. With `has_more`, the list was cut short.
    DealListRes = 2134 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(message, repeated, tag = 3)] deal: Vec<Deal>,
        #[prost(bool, required, tag = 4)] has_more: bool,
    }
    /// Refuses any request. `retry_after` is in seconds.
    ErrorRes = 2142 {
        #[prost(int64, optional, tag = 2)] ctid_trader_account_id: Option<i64>,
        #[prost(string, required, tag = 3)] error_code: String,
        #[prost(string, optional, tag = 4)] description: Option<String>,
        #[prost(uint64, optional, tag = 6)] retry_after: Option<u64>,
    }
    /// Asks for the deposits, withdrawals and fees of at most a week.
    CashFlowHistoryListReq = 2143 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, required, tag = 3)] from_timestamp: i64,
        #[prost(int64, required, tag = 4)] to_timestamp: i64,
    }
    /// Lists the changes of the balance that are not deals.
    CashFlowHistoryListRes = 2144 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(message, repeated, tag = 3)] deposit_withdraw: Vec<DepositWithdraw>,
    }
    /// Reports that accounts are logged out because their token is no longer valid.
    AccountsTokenInvalidatedEvent = 2147 {
        #[prost(int64, repeated, packed = "false", tag = 2)] ctid_trader_account_ids: Vec<i64>,
    }
    /// Reports that the server is ending the whole connection.
    ClientDisconnectEvent = 2148 {
        #[prost(string, optional, tag = 2)] reason: Option<String>,
    }
    /// Asks which accounts a token gives access to.
    GetAccountListByAccessTokenReq = 2149 {
        #[prost(string, required, tag = 2)] access_token: String,
    }
    /// Lists a token's accounts, and says whether it may trade.
    GetAccountListByAccessTokenRes = 2150 {
        #[prost(string, required, tag = 2)] access_token: String,
        #[prost(enumeration = "ClientPermissionScope", optional, tag = 3)] permission_scope: Option<i32>,
        #[prost(message, repeated, tag = 4)] ctid_trader_account: Vec<CtidTraderAccount>,
    }
    /// Reports that one account is logged out, while the connection stays open.
    AccountDisconnectEvent = 2164 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
    }
    /// Asks for the orders of a window of time.
    OrderListReq = 2175 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, required, tag = 3)] from_timestamp: i64,
        #[prost(int64, required, tag = 4)] to_timestamp: i64,
    }
    /// Lists past orders. With `has_more`, the list was cut short.
    OrderListRes = 2176 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(message, repeated, tag = 3)] order: Vec<Order>,
        #[prost(bool, required, tag = 4)] has_more: bool,
    }
    /// Asks for the deals of one position.
    DealListByPositionIdReq = 2179 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(int64, required, tag = 3)] position_id: i64,
        #[prost(int64, required, tag = 4)] from_timestamp: i64,
        #[prost(int64, required, tag = 5)] to_timestamp: i64,
    }
    /// Lists a position's deals. With `has_more`, the list was cut short.
    DealListByPositionIdRes = 2180 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(message, repeated, tag = 3)] deal: Vec<Deal>,
        #[prost(bool, required, tag = 4)] has_more: bool,
    }
    /// Asks for the present profit of the open positions.
    GetPositionUnrealizedPnLReq = 2187 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
    }
    /// Lists the present profit of each open position.
    GetPositionUnrealizedPnLRes = 2188 {
        #[prost(int64, required, tag = 2)] ctid_trader_account_id: i64,
        #[prost(message, repeated, tag = 3)] position_unrealized_pn_l: Vec<PositionUnrealizedPnL>,
        #[prost(uint32, required, tag = 4)] money_digits: u32,
    }
}
