//! SQL statements with named parameters, which the compiler checks against the Rust code around them.
//!
//! A statement's text can contain three kinds of placeholder, outside comments and quoted strings:
//!
//! - `@name` is a parameter. Its value is sent apart from the text, so it can never be taken for SQL.
//! - `{State::Queued}` is a variant of an enum in [`keywords`]. It becomes a literal, because with a parameter a
//!   prepared statement could not use a partial index.
//! - `{NAME}` is a constant with a piece of SQL that several statements share. It may contain placeholders itself.
//!
//! A misspelt placeholder, or a value that the text does not use, is a compile error.

mod keywords;
mod template;

use postgres_types::{FromSqlOwned, ToSql, Type};
use tokio_postgres::Row;

pub use self::template::Template;
use super::{Error, FromRow, Param, Result};

/// Makes a [`Statement`] from its text, the shared pieces that it uses, and its parameters.
///
/// ```text
/// sql!("select name from nodes where id = @id", id).first(&self.db).await?;
/// sql!(file "sql/claim_due.sql" with [LIVE_NODES], limit = 100, skipped).prepared().all(&session).await?;
/// ```
///
/// A file's path is relative to the Rust file. A parameter without `=` takes the variable of the same name.
macro_rules! sql {
    (file $path:literal $($rest:tt)*) => {
        $crate::store::database::sql!(@build include_str!($path); $($rest)*)
    };
    ($text:literal $($rest:tt)*) => {
        $crate::store::database::sql!(@build $text; $($rest)*)
    };
    (@build $text:expr; $(with [$($fragment:ident),+ $(,)?])? $(, $name:ident $(= $value:expr)?)* $(,)?) => {
        $crate::store::database::Statement {
            text: {
                const TEMPLATE: $crate::store::database::Template = $crate::store::database::Template::checked(
                    $text,
                    &[$($((stringify!($fragment), $fragment)),+)?],
                    &[$(stringify!($name)),*],
                );
                static TEXT: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| TEMPLATE.render());
                &TEXT
            },
            params: &[$(&$crate::store::database::sql!(@value $name $($value)?)),*],
            is_prepared: false,
        }
    };
    (@value $name:ident) => { $name };
    (@value $name:ident $value:expr) => { $value };
}

pub(in crate::store) use sql;

/// Where a statement runs: on the pool, which retries it, or on the one connection of a transaction.
pub trait Executor: Sync {
    fn rows(&self, statement: Statement<'_>) -> impl Future<Output = Result<Vec<Row>>> + Send;

    /// Returns how many rows were changed.
    fn changed_rows(&self, statement: Statement<'_>) -> impl Future<Output = Result<u64>> + Send;
}

/// A statement with the values of its parameters. [`sql!`] makes one.
#[derive(Clone, Copy)]
#[must_use = "a statement does nothing until it is run"]
pub struct Statement<'a> {
    pub text: &'a str,
    pub params: &'a [&'a dyn Param],
    pub is_prepared: bool,
}

impl<'a> Statement<'a> {
    /// Has the statement prepared once for each connection, unless that leads to a pooler.
    ///
    /// One plan must suit all its values. It must name its columns: with `*`, a migration that adds a column would
    /// break the replicas that are running.
    pub fn prepared(self) -> Self {
        Self { is_prepared: true, ..self }
    }

    pub(super) fn typed_params(self) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
        self.params.iter().map(|param| param.typed()).collect()
    }

    pub async fn all<T: FromRow>(self, executor: &impl Executor) -> Result<Vec<T>> {
        executor.rows(self).await?.iter().map(T::from_row).collect()
    }

    pub async fn first<T: FromRow>(self, executor: &impl Executor) -> Result<Option<T>> {
        executor.rows(self).await?.first().map(T::from_row).transpose()
    }

    /// Runs a statement that always yields a row.
    pub async fn one<T: FromRow>(self, executor: &impl Executor) -> Result<T> {
        self.first(executor).await?.ok_or_else(|| Error::Failed("a statement yielded no row".into()))
    }

    /// Returns the first column of each row.
    pub async fn column<T: FromSqlOwned>(self, executor: &impl Executor) -> Result<Vec<T>> {
        Ok(self.all(executor).await?.into_iter().map(|(value,)| value).collect())
    }

    /// Returns the first column of a statement that always yields a row.
    pub async fn value<T: FromSqlOwned>(self, executor: &impl Executor) -> Result<T> {
        self.one(executor).await.map(|(value,)| value)
    }

    /// Returns the first column of the first row, if there is a row.
    pub async fn optional_value<T: FromSqlOwned>(self, executor: &impl Executor) -> Result<Option<T>> {
        Ok(self.first(executor).await?.map(|(value,)| value))
    }

    /// Returns whether a `select` finds any row.
    pub async fn exists(self, executor: &impl Executor) -> Result<bool> {
        Ok(self.count_changes(executor).await? > 0)
    }

    /// Returns how many rows were changed or, by a `select`, found. After a retry, that counts only the last try.
    pub async fn count_changes(self, executor: &impl Executor) -> Result<u64> {
        executor.changed_rows(self).await
    }

    pub async fn execute(self, executor: &impl Executor) -> Result<()> {
        executor.changed_rows(self).await?;
        Ok(())
    }
}
