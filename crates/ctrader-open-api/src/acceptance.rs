//! Ties an error to the order that the broker had accepted under the same `clientMsgId`.
//!
//! The acceptance has answered the request, so nobody waits for a second answer. The ids in an error may be zero, so
//! only the `clientMsgId` shows which order it is about.

use std::collections::VecDeque;

use cfleet_copy_engine::Answer;

use crate::Error;
use crate::wire::{ExecutionEvent, ExecutionType, Frame, OrderStatus, OrderType};

/// How many market orders are remembered while they are working.
const MAX_WORKING: usize = 1024;

/// The market orders that are accepted and still working on one connection, each with its `clientMsgId`.
#[derive(Default)]
pub struct Acceptances(VecDeque<(String, ExecutionEvent)>);

impl Acceptances {
    /// If the frame is an error that refuses an accepted market order, returns the `ORDER_REJECTED` that it amounts to.
    /// Every frame that arrives must be passed in, so that the acceptances are seen.
    pub fn rejection_in(&mut self, frame: &Frame) -> Option<Frame> {
        let id = frame.client_msg_id.as_ref()?;
        if let Some(event) = frame.open::<ExecutionEvent>() {
            let order = event.order.as_ref()?;
            self.0.retain(|(other, known)| {
                other != id || known.order.as_ref().is_some_and(|known| known.order_id != order.order_id)
            });
            let is_market = matches!(order.order_type(), OrderType::Market | OrderType::MarketRange);
            if is_market && order.order_status() == OrderStatus::Accepted {
                self.0.push_back((id.clone(), event));
                self.0.drain(..self.0.len().saturating_sub(MAX_WORKING));
            }
            return None;
        }
        let index = self.0.iter().position(|(other, _)| other == id)?;
        let error = Error::check(frame.clone()).err()?;
        let Error::Refused { code, .. } = error.clone() else { return None };
        // Some errors leave open whether the order will still fill.
        if !matches!(Answer::from(error), Answer::Rejected(..)) {
            return None;
        }
        let (_, mut event) = self.0.remove(index)?;
        event.set_execution_type(ExecutionType::OrderRejected);
        event.order.as_mut()?.set_order_status(OrderStatus::Rejected);
        Some(Frame::of(&ExecutionEvent { error_code: Some(code), position: None, deal: None, ..event }))
    }
}
