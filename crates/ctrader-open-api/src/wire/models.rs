//! What the messages carry.

messages! {
    /// The fields that a position and an order share.
    TradeData {
        #[prost(int64, required, tag = 1)] symbol_id: i64,
        #[prost(int64, required, tag = 2)] volume: i64,
        #[prost(enumeration = "TradeSide", required, tag = 3)] trade_side: i32,
        #[prost(int64, optional, tag = 4)] open_timestamp: Option<i64>,
        #[prost(string, optional, tag = 5)] label: Option<String>,
    }
    /// A position that is open or closed, or the placeholder of an unfilled order.
    Position {
        #[prost(int64, required, tag = 1)] position_id: i64,
        #[prost(message, required, tag = 2)] trade_data: TradeData,
        #[prost(enumeration = "PositionStatus", required, tag = 3)] position_status: i32,
        #[prost(int64, required, tag = 4)] swap: i64,
        #[prost(double, optional, tag = 5)] price: Option<f64>,
        #[prost(double, optional, tag = 6)] stop_loss: Option<f64>,
        #[prost(double, optional, tag = 7)] take_profit: Option<f64>,
        #[prost(int64, optional, tag = 8)] utc_last_update_timestamp: Option<i64>,
        #[prost(uint64, optional, tag = 13)] used_margin: Option<u64>,
        #[prost(uint32, optional, tag = 15)] money_digits: Option<u32>,
        #[prost(bool, optional, tag = 16)] trailing_stop_loss: Option<bool>,
    }
    /// An order of any type, including the protective order that carries a position's levels.
    Order {
        #[prost(int64, required, tag = 1)] order_id: i64,
        #[prost(message, required, tag = 2)] trade_data: TradeData,
        #[prost(enumeration = "OrderType", required, tag = 3)] order_type: i32,
        #[prost(enumeration = "OrderStatus", required, tag = 4)] order_status: i32,
        #[prost(int64, optional, tag = 6)] expiration_timestamp: Option<i64>,
        #[prost(double, optional, tag = 7)] execution_price: Option<f64>,
        #[prost(int64, optional, tag = 8)] executed_volume: Option<i64>,
        #[prost(int64, optional, tag = 9)] utc_last_update_timestamp: Option<i64>,
        #[prost(double, optional, tag = 10)] base_slippage_price: Option<f64>,
        #[prost(int64, optional, tag = 11)] slippage_in_points: Option<i64>,
        #[prost(bool, optional, tag = 12)] closing_order: Option<bool>,
        #[prost(double, optional, tag = 13)] limit_price: Option<f64>,
        #[prost(double, optional, tag = 14)] stop_price: Option<f64>,
        #[prost(double, optional, tag = 15)] stop_loss: Option<f64>,
        #[prost(double, optional, tag = 16)] take_profit: Option<f64>,
        #[prost(string, optional, tag = 17)] client_order_id: Option<String>,
        #[prost(int64, optional, tag = 19)] position_id: Option<i64>,
        #[prost(int64, optional, tag = 20)] relative_stop_loss: Option<i64>,
        #[prost(int64, optional, tag = 21)] relative_take_profit: Option<i64>,
        #[prost(bool, optional, tag = 23)] trailing_stop_loss: Option<bool>,
    }
    /// One execution of an order.
    Deal {
        #[prost(int64, required, tag = 1)] deal_id: i64,
        #[prost(int64, required, tag = 2)] order_id: i64,
        #[prost(int64, required, tag = 3)] position_id: i64,
        #[prost(int64, required, tag = 4)] volume: i64,
        #[prost(int64, required, tag = 5)] filled_volume: i64,
        #[prost(int64, required, tag = 6)] symbol_id: i64,
        #[prost(int64, required, tag = 7)] create_timestamp: i64,
        #[prost(int64, required, tag = 8)] execution_timestamp: i64,
        #[prost(double, optional, tag = 10)] execution_price: Option<f64>,
        #[prost(enumeration = "TradeSide", required, tag = 11)] trade_side: i32,
        #[prost(enumeration = "DealStatus", required, tag = 12)] deal_status: i32,
        #[prost(int64, optional, tag = 14)] commission: Option<i64>,
        #[prost(message, optional, tag = 16)] close_position_detail: Option<ClosePositionDetail>,
        #[prost(uint32, optional, tag = 17)] money_digits: Option<u32>,
    }
    /// The result of a deal that closed volume, and the balance after it.
    ClosePositionDetail {
        #[prost(double, required, tag = 1)] entry_price: f64,
        #[prost(int64, required, tag = 2)] gross_profit: i64,
        #[prost(int64, required, tag = 3)] swap: i64,
        #[prost(int64, required, tag = 4)] commission: i64,
        #[prost(int64, required, tag = 5)] balance: i64,
        #[prost(int64, optional, tag = 8)] balance_version: Option<i64>,
        #[prost(uint32, optional, tag = 9)] money_digits: Option<u32>,
        #[prost(int64, optional, tag = 10)] pnl_conversion_fee: Option<i64>,
    }
    /// A change of the balance that is not a deal.
    DepositWithdraw {
        #[prost(enumeration = "ChangeBalanceType", required, tag = 1)] operation_type: i32,
        #[prost(int64, required, tag = 2)] balance_history_id: i64,
        #[prost(int64, required, tag = 3)] balance: i64,
        #[prost(int64, required, tag = 4)] delta: i64,
        #[prost(int64, required, tag = 5)] change_balance_timestamp: i64,
        #[prost(int64, optional, tag = 7)] balance_version: Option<i64>,
        #[prost(uint32, optional, tag = 9)] money_digits: Option<u32>,
    }
    /// A trading account with its balance.
    Trader {
        #[prost(int64, required, tag = 1)] ctid_trader_account_id: i64,
        #[prost(int64, required, tag = 2)] balance: i64,
        #[prost(int64, optional, tag = 3)] balance_version: Option<i64>,
        #[prost(enumeration = "AccessRights", optional, tag = 7)] access_rights: Option<i32>,
        #[prost(int64, required, tag = 8)] deposit_asset_id: i64,
        #[prost(int64, optional, tag = 14)] trader_login: Option<i64>,
        #[prost(enumeration = "AccountType", optional, tag = 15)] account_type: Option<i32>,
        #[prost(string, optional, tag = 16)] broker_name: Option<String>,
        #[prost(bool, optional, tag = 18)] is_limited_risk: Option<bool>,
        #[prost(uint32, optional, tag = 20)] money_digits: Option<u32>,
    }
    /// An account that a token gives access to. `trader_login` is the number that its owner knows.
    CtidTraderAccount {
        #[prost(uint64, required, tag = 1)] ctid_trader_account_id: u64,
        #[prost(bool, optional, tag = 2)] is_live: Option<bool>,
        #[prost(int64, optional, tag = 3)] trader_login: Option<i64>,
    }
    /// A currency, or whatever else a symbol trades.
    Asset {
        #[prost(int64, required, tag = 1)] asset_id: i64,
        #[prost(string, required, tag = 2)] name: String,
    }
    /// A symbol's name and assets, as lists have them.
    LightSymbol {
        #[prost(int64, required, tag = 1)] symbol_id: i64,
        #[prost(string, optional, tag = 2)] symbol_name: Option<String>,
        #[prost(bool, optional, tag = 3)] enabled: Option<bool>,
        #[prost(int64, optional, tag = 4)] base_asset_id: Option<i64>,
        #[prost(int64, optional, tag = 5)] quote_asset_id: Option<i64>,
    }
    /// A symbol's digits and limits.
    Symbol {
        #[prost(int64, required, tag = 1)] symbol_id: i64,
        #[prost(int32, required, tag = 2)] digits: i32,
        #[prost(int32, required, tag = 3)] pip_position: i32,
        #[prost(int64, optional, tag = 9)] max_volume: Option<i64>,
        #[prost(int64, optional, tag = 10)] min_volume: Option<i64>,
        #[prost(int64, optional, tag = 11)] step_volume: Option<i64>,
        #[prost(uint32, optional, tag = 16)] sl_distance: Option<u32>,
        #[prost(uint32, optional, tag = 17)] tp_distance: Option<u32>,
        #[prost(enumeration = "SymbolDistanceType", optional, tag = 20)] distance_set_in: Option<i32>,
        #[prost(int64, optional, tag = 30)] lot_size: Option<i64>,
    }
    /// The present profit of an open position, in the deposit currency.
    PositionUnrealizedPnL {
        #[prost(int64, required, tag = 1)] position_id: i64,
        #[prost(int64, required, tag = 2)] gross_unrealized_pn_l: i64,
        #[prost(int64, required, tag = 3)] net_unrealized_pn_l: i64,
    }
}

enumerations! {
    /// How an order fills. `StopLossTakeProfit` is a position's protective order.
    OrderType { Market = 1, Limit = 2, Stop = 3, StopLossTakeProfit = 4, MarketRange = 5, StopLimit = 6 }
    /// Whether an order buys or sells.
    TradeSide { Buy = 1, Sell = 2 }
    /// How long an order stays working.
    TimeInForce { GoodTillDate = 1, GoodTillCancel = 2, ImmediateOrCancel = 3 }
    /// What an execution event reports.
    ExecutionType {
        OrderAccepted = 2, OrderFilled = 3, OrderReplaced = 4, OrderCancelled = 5, OrderExpired = 6, OrderRejected = 7,
        OrderCancelRejected = 8, DepositWithdraw = 10, OrderPartialFill = 11
    }
    /// The unit of a symbol's least distances for levels.
    SymbolDistanceType { InPoints = 1, InPercentage = 2 }
    /// The operations that move money into or out of an account. Those left out are fees and results of trading.
    ChangeBalanceType {
        Deposit = 0, Withdraw = 1, DepositNonwithdrawableBonus = 19, WithdrawNonwithdrawableBonus = 20,
        WithdrawForSubaccount = 30, DepositToSubaccount = 31, WithdrawFromSubaccount = 32, DepositFromSubaccount = 33,
        DepositTransfer = 36, WithdrawTransfer = 37, DepositConvertedBonus = 38
    }
    /// Whether an order is working, which is called `Accepted`, or how it ended.
    OrderStatus { Accepted = 1, Filled = 2, Rejected = 3, Expired = 4, Cancelled = 5 }
    /// Whether a position is open. `Created` is the placeholder of an unfilled order.
    PositionStatus { Open = 1, Closed = 2, Created = 3 }
    /// How much of a deal has filled.
    DealStatus { Filled = 2, PartiallyFilled = 3, Rejected = 4, InternallyRejected = 5, Error = 6, Missed = 7 }
    /// Whether an account's trades in one symbol stay apart, as they do in a hedged one.
    AccountType { Hedged = 0, Netted = 1, SpreadBetting = 2 }
    /// What the broker lets an account do.
    AccessRights { FullAccess = 0, CloseOnly = 1, NoTrading = 2, NoLogin = 3 }
    /// Whether a token may trade, or only read.
    ClientPermissionScope { View = 0, Trade = 1 }
}
