//! One trade must reach an account by one way only, and never come back.

use std::collections::BTreeSet;

#[derive(Debug, PartialEq)]
pub enum Flaw {
    Loop,
    SecondPath,
}

/// Whether copying from `source` to `destination` may be added to the existing `paths`.
pub fn check<T: Copy + Ord>(paths: &[(T, T)], source: T, destination: T) -> Result<(), Flaw> {
    let reversed: Vec<_> = paths.iter().map(|(from, to)| (*to, *from)).collect();
    let downstream = reach(paths, BTreeSet::from([destination]));
    if downstream.contains(&source) {
        return Err(Flaw::Loop);
    }
    let upstream = reach(&reversed, BTreeSet::from([source]));
    if reach(paths, upstream).is_disjoint(&downstream) { Ok(()) } else { Err(Flaw::SecondPath) }
}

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
            Some(Flaw::Loop),
            Some(Flaw::Loop),
            Some(Flaw::SecondPath),
            Some(Flaw::SecondPath),
            Some(Flaw::SecondPath)
        ]
    );
}
