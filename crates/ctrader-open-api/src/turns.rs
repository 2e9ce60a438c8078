//! Lets accounts take turns with work that can wait, so that it never builds a queue in front of the rate limit.

use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until, timeout};

/// A turn is given only while fewer requests than this are waiting for the rate limit.
const SHORT_QUEUE: usize = 8;
/// A connection that is always busy still gives a turn this often.
const LONGEST_WAIT_FOR_QUEUE: Duration = Duration::from_secs(1);

/// A line of callers, who get their turns in the order in which they came.
pub struct Turns {
    /// When the next turn may be given.
    next: Mutex<Instant>,
    least_gap: Duration,
    /// How many requests are waiting for the rate limit.
    queue_length: watch::Receiver<usize>,
}

impl Turns {
    pub fn new(least_gap: Duration, queue_length: watch::Receiver<usize>) -> Self {
        Self { next: Mutex::new(Instant::now()), least_gap, queue_length }
    }

    /// Waits for the caller's turn. A caller that gives up uses none.
    pub async fn take(&self) {
        let mut next = self.next.lock().await;
        if *next > Instant::now() {
            sleep_until(*next).await;
        }
        let mut queue_length = self.queue_length.clone();
        drop(timeout(LONGEST_WAIT_FOR_QUEUE, queue_length.wait_for(|length| *length < SHORT_QUEUE)).await);
        *next = Instant::now() + self.least_gap;
    }
}

#[tokio::test(start_paused = true)]
async fn turns_keep_their_gap_and_wait_a_while_for_a_long_queue() {
    let queue_length = watch::Sender::new(0);
    let turns = Turns::new(Duration::from_millis(300), queue_length.subscribe());
    let began = Instant::now();
    let next_turn = async || {
        turns.take().await;
        began.elapsed().as_millis()
    };
    assert_eq!([next_turn().await, next_turn().await], [0, 300]);
    queue_length.send_replace(SHORT_QUEUE);
    assert_eq!(next_turn().await, 1600);
    let shorten = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        queue_length.send_replace(0);
    };
    assert_eq!(tokio::join!(next_turn(), shorten).0, 2100);
}
