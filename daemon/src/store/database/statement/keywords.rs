//! The enums whose variants a statement can name, as in `{State::Queued}`.

use cfleet_api_types::{
    AuditOutcome, ContainerState, EventKind, Evidence, FlatteningState, Intake, Origin, Role, RolloutState,
    State, StepState, SweepState,
};
use cfleet_copy_engine as copy;
use cfleet_types::{Activity, Capability, Kind};

use crate::decide::snapshot::Trial;

/// Each variant's name in Rust, with the keyword that is stored for it.
pub type Variants = &'static [(&'static str, &'static str)];

/// Each enum's name in a statement, with its variants.
pub const ENUMS: &[(&str, Variants)] = &[
    ("Activity", Activity::VARIANTS),
    ("AuditOutcome", AuditOutcome::VARIANTS),
    ("Capability", Capability::VARIANTS),
    ("ContainerState", ContainerState::VARIANTS),
    ("EventKind", EventKind::VARIANTS),
    ("Evidence", Evidence::VARIANTS),
    ("FlatteningState", FlatteningState::VARIANTS),
    ("Intake", Intake::VARIANTS),
    ("JournalAction", copy::Action::VARIANTS),
    ("JournalStatus", copy::Status::VARIANTS),
    ("Kind", Kind::VARIANTS),
    ("NodeMode", cfleet_types::Mode::VARIANTS),
    ("Origin", Origin::VARIANTS),
    ("ProfileMode", copy::Mode::VARIANTS),
    ("Role", Role::VARIANTS),
    ("RolloutState", RolloutState::VARIANTS),
    ("Side", copy::Side::VARIANTS),
    ("State", State::VARIANTS),
    ("StepState", StepState::VARIANTS),
    ("SweepState", SweepState::VARIANTS),
    ("Trial", Trial::VARIANTS),
];
