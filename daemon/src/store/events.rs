//! The durable events. Apart from notes, each is written by the statement whose change it tells of.

use cfleet_api::{Event, EventFilter, Page};
use cfleet_types::UserId;

use super::database::from_row;
use super::{Result, Store, Window};

from_row!(Event { id, at, kind, message, instance_id, attempt, node_id, profile_id, sweep_id });

impl Store {
    /// The user's own events and, if asked for, those of the cluster and of nodes.
    pub async fn events(
        &self,
        user: UserId,
        with_cluster: bool,
        with_nodes: bool,
        filter: &EventFilter,
        window: Window,
    ) -> Result<Page<Event>> {
        let sql = "
            select e.*, e.id as seq from events e left join instances i on i.id = e.instance_id
            where coalesce(i.user_id = $1, e.user_id = $1, case when e.node_id is null then $2 else $10 end) and e.id < $3 and ($5 is null or e.kind = $5)
              and ($6 is null or e.node_id = $6 and e.instance_id is null) and ($7 is null or e.instance_id = $7)
              and ($8 is null or e.profile_id = $8) and ($9 is null or e.sweep_id = $9)
            order by e.id desc limit $4";
        let EventFilter { kind, node_id, instance_id, profile_id, sweep_id } = filter;
        window.page(
            self.db
                .all(
                    sql,
                    &[
                        &user,
                        &with_cluster,
                        &window.before,
                        &window.fetch_limit(),
                        kind,
                        node_id,
                        instance_id,
                        profile_id,
                        sweep_id,
                        &with_nodes,
                    ],
                )
                .await?,
        )
    }

    /// Adds to an instance's timeline, unless the attempt has this very note already.
    pub async fn note(&self, attempt: cfleet_types::AttemptId, message: &str) -> Result<()> {
        let sql = "
            with attempt as materialized (select instance_id, number, node_id from attempts where id = $1)
            insert into events (kind, message, instance_id, attempt, node_id)
            select 'instance.note', $2, instance_id, number, node_id from attempt a
            where not exists (select from events where instance_id = a.instance_id and attempt = a.number and message = $2)";
        self.db
            .transaction(|session| async move {
                session.execute("select from attempts where id = $1 for no key update", &[&attempt]).await?;
                session.execute(sql, &[&attempt, &message]).await.map(drop)
            })
            .await
    }
}
