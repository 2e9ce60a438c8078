//! How the product looks to its users, and how much of the nodes they see.

use cfleet_runtime::settings::{Reader, Result};
use cfleet_types::{Name, checked_text, keyword};

keyword! {
    /// How much users can do with nodes: everything, everything but adding and deleting them, or nothing at all.
    NodesUi { Full = "Full", Monitor = "Monitor", Hidden = "Hidden" }
}

checked_text! {
    /// A CSS colour, normalised to six lower-case hexadecimal digits after a `#`.
    Colour, "a colour such as #0b7a75",
    |text| {
        let digits = text.trim().strip_prefix('#')?.to_lowercase();
        let whole = match digits.len() {
            3 => digits.chars().flat_map(|digit| [digit; 2]).collect(),
            6 => digits,
            _ => return None,
        };
        whole.chars().all(|digit| digit.is_ascii_hexdigit()).then(|| format!("#{whole}"))
    }
}

/// The `branding.*` settings.
#[derive(Debug)]
pub struct Branding {
    pub product_name: Name,
    pub accent: Colour,
    pub nodes_ui: NodesUi,
    pub restrict_nodes_to_owner: bool,
}

impl Branding {
    pub(super) fn read(settings: &mut Reader) -> Result<Self> {
        Ok(Self {
            product_name: settings.or("branding.product_name", "cfleet")?,
            accent: settings.or("branding.accent_color", "#2563eb")?,
            nodes_ui: settings.or("branding.nodes_ui", "Full")?,
            restrict_nodes_to_owner: settings.flag("branding.restrict_nodes_to_owner", false)?,
        })
    }
}
