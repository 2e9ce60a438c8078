//! The overview of the schema in the docs stays complete.

use super::fixture::Fixture;
use super::observer::Observer;

const OVERVIEW: &str = include_str!("../../../../docs/schema.md");

#[tokio::test]
async fn the_overview_has_a_row_for_every_table_and_names_every_trigger_function() {
    let fixture = Fixture::start().await;
    let observer = Observer::connect(&fixture.settings).await;
    let tables: Vec<String> = observer
        .column(
            "select table_name::text from information_schema.tables where table_schema = current_schema()",
        )
        .await;
    assert!(!tables.is_empty());
    for table in tables {
        assert!(
            OVERVIEW.contains(&format!("\n| `{table}` |")),
            "docs/schema.md has no row for the table {table}"
        );
    }
    let functions: Vec<String> =
        observer.column("select distinct tgfoid::regproc::text from pg_trigger where not tgisinternal").await;
    for function in functions {
        assert!(
            OVERVIEW.contains(&format!("`{function}`")),
            "docs/schema.md lacks the trigger function {function}"
        );
    }
}
