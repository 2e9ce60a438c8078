//! Checks that a trade reaches an account by one path only, and never comes back to where it began.

use std::collections::BTreeSet;

/// Why a path from one account to another may not be added.
#[derive(Debug, PartialEq)]
pub enum PathError {
    /// Trades would be copied back to their source.
    Loop,
    /// Some account would get the same trade twice.
    SecondPath,
}

/// Checks that copying from `source` to `destination` may be added to `paths`, which are pairs in that order.
pub fn check<T: Copy + Ord>(paths: &[(T, T)], source: T, destination: T) -> Result<(), PathError> {
    let reversed: Vec<_> = paths.iter().map(|(from, to)| (*to, *from)).collect();
    let downstream = reach(paths, BTreeSet::from([destination]));
    if downstream.contains(&source) {
        return Err(PathError::Loop);
    }
    let upstream = reach(&reversed, BTreeSet::from([source]));
    if reach(paths, upstream).is_disjoint(&downstream) { Ok(()) } else { Err(PathError::SecondPath) }
}

/// Adds to `reached` every account that its trades are copied to, directly or not.
fn reach<T: Copy + Ord>(paths: &[(T, T)], mut reached: BTreeSet<T>) -> BTreeSet<T> {
    let mut frontier = Vec::from_iter(reached.clone());
    while let Some(account) = frontier.pop() {
        frontier.extend(
            paths.iter().filter(|(from, to)| *from == account && reached.insert(*to)).map(|(_, to)| *to),
        );
    }
    reached
}

#[test]
fn chains_fans_and_merges_are_fine_but_loops_and_diamonds_are_not() {
    let paths = [('a', 'b'), ('b', 'c'), ('a', 'd')];
    let verdicts = [('c', 'e'), ('e', 'c'), ('a', 'a'), ('c', 'a'), ('a', 'b'), ('a', 'c'), ('d', 'c')];
    assert_eq!(
        verdicts.map(|(from, to)| check(&paths, from, to).err()),
        [
            None,
            None,
            Some(PathError::Loop),
            Some(PathError::Loop),
            Some(PathError::SecondPath),
            Some(PathError::SecondPath),
            Some(PathError::SecondPath)
        ]
    );
}
