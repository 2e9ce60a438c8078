//! Statements with positional parameters, such as `$1`. New code uses [`Statement`] instead.
#![allow(dead_code)]

use postgres_types::FromSqlOwned;

use super::{Database, FromRow, Param, Result, Session, Statement};

#[derive(Clone, Copy)]
pub struct Sql<'a> {
    text: &'a str,
    is_prepared: bool,
}

/// Does for a text what [`Statement::prepared`] does for a statement.
pub fn prepared(text: &str) -> Sql<'_> {
    Sql { text, is_prepared: true }
}

impl<'a, T: AsRef<str> + ?Sized> From<&'a T> for Sql<'a> {
    fn from(text: &'a T) -> Self {
        Self { text: text.as_ref(), is_prepared: false }
    }
}

fn statement<'a, 'b: 'a>(sql: impl Into<Sql<'b>>, params: &'a [&'a dyn Param]) -> Statement<'a> {
    let Sql { text, is_prepared } = sql.into();
    Statement { text, params, is_prepared }
}

impl Database {
    pub async fn all<T: FromRow>(&self, sql: impl Into<Sql<'_>>, params: &[&dyn Param]) -> Result<Vec<T>> {
        statement(sql, params).all(self).await
    }

    pub async fn first<T: FromRow>(
        &self,
        sql: impl Into<Sql<'_>>,
        params: &[&dyn Param],
    ) -> Result<Option<T>> {
        statement(sql, params).first(self).await
    }

    pub async fn column<T: FromSqlOwned>(
        &self,
        sql: impl Into<Sql<'_>>,
        params: &[&dyn Param],
    ) -> Result<Vec<T>> {
        statement(sql, params).column(self).await
    }

    pub async fn one<T: FromRow>(&self, sql: impl Into<Sql<'_>>, params: &[&dyn Param]) -> Result<T> {
        statement(sql, params).one(self).await
    }

    pub async fn execute(&self, sql: impl Into<Sql<'_>>, params: &[&dyn Param]) -> Result<u64> {
        statement(sql, params).count_changes(self).await
    }
}

impl Session {
    pub async fn all<T: FromRow>(&self, sql: impl Into<Sql<'_>>, params: &[&dyn Param]) -> Result<Vec<T>> {
        statement(sql, params).all(self).await
    }

    pub async fn first<T: FromRow>(
        &self,
        sql: impl Into<Sql<'_>>,
        params: &[&dyn Param],
    ) -> Result<Option<T>> {
        statement(sql, params).first(self).await
    }

    pub async fn execute(&self, sql: impl Into<Sql<'_>>, params: &[&dyn Param]) -> Result<u64> {
        statement(sql, params).count_changes(self).await
    }
}
