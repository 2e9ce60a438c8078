//! Uploaded `.algo` files.

use cfleet_api_types::{Cbot, CbotId, NewCbot, Page};
use cfleet_ctrader_cli::Metadata;
use cfleet_types::{Fingerprint, InstanceId, UserId};
use postgres_types::Json;

use super::database::from_row;
use super::{PageCursor, Result, Store};

from_row!(Cbot { id, name, size_bytes, sha256, uploaded_at });

const COLUMNS: &str = "id, seq, name, size_bytes, sha256, uploaded_at";

impl Store {
    pub async fn cbots(&self, user: UserId, window: PageCursor) -> Result<Page<Cbot>> {
        let sql =
            format!("select {COLUMNS} from cbots where user_id = $1 and seq < $2 order by seq desc limit $3");
        window.page(self.db.all(&sql, &[&user, &window.before, &window.fetch_limit()]).await?)
    }

    /// The cBot with this id, or the latest one with this name.
    pub async fn cbot_called(&self, user: UserId, called: &str) -> Result<Option<Cbot>> {
        let sql = format!(
            "select {COLUMNS} from cbots where user_id = $1 and lower($2) in (id::text, lower(name)) order by seq desc limit 1"
        );
        self.db.first(&sql, &[&user, &called]).await
    }

    /// Content that is stored under this name already only becomes the latest version again.
    pub async fn add_cbot(&self, user: UserId, id: CbotId, cbot: &NewCbot) -> Result<Cbot> {
        let sql = format!(
            "insert into cbots (id, user_id, name, sha256, size_bytes, sealed_content) values ($1, $2, $3, $4, $5, $6)
             on conflict (user_id, lower(name), sha256) do update set seq = default, uploaded_at = now()
             returning {COLUMNS}"
        );
        let (digest, size) = (Fingerprint::of(&cbot.content), cbot.content.len() as i32);
        self.db
            .for_bytes(cbot.content.len())
            .one(&sql, &[&id, &user, &cbot.name, &digest, &size, &self.keyring.seal(id.0, &cbot.content)])
            .await
    }

    /// Leaves a cBot that an unfinished instance or sweep uses, and returns false.
    pub async fn delete_cbot(&self, id: CbotId) -> Result<bool> {
        self.db
            .transaction(|session| async move {
                session.execute("select from cbots where id = $1 for update", &[&id]).await?;
                let users = "
                    select from instances where cbot_id = $1 and ended_at is null
                    union all select from sweeps where cbot_id = $1 and ended_at is null limit 1";
                if session.execute(users, &[&id]).await? > 0 {
                    return Ok(false);
                }
                session.execute("delete from cbots where id = $1", &[&id]).await.map(|_| true)
            })
            .await
    }

    /// The metadata if that is known, or else the instance that is to print it: `fresh`, unless there is one already.
    pub async fn metadata_or_inspection(
        &self,
        id: CbotId,
        fresh: InstanceId,
    ) -> Result<Option<std::result::Result<Metadata, InstanceId>>> {
        let sql = "update cbots set inspection_id = coalesce(inspection_id, $2) where id = $1 returning metadata, inspection_id";
        let found: Option<(Option<Json<Metadata>>, InstanceId)> = self.db.first(sql, &[&id, &fresh]).await?;
        Ok(found.map(|(metadata, inspection)| metadata.map(|json| json.0).ok_or(inspection)))
    }

    pub async fn settle_inspection(
        &self,
        id: CbotId,
        inspection: InstanceId,
        metadata: Option<&Metadata>,
    ) -> Result<()> {
        let sql = "update cbots set metadata = coalesce($3, metadata), inspection_id = nullif(inspection_id, $2) where id = $1";
        self.db.execute(sql, &[&id, &inspection, &metadata.map(Json)]).await.map(drop)
    }

    pub async fn metadata(&self, id: CbotId) -> Result<Option<Metadata>> {
        let sql = "select metadata from cbots where id = $1 and metadata is not null";
        Ok(self.db.column(sql, &[&id]).await?.pop().map(|Json(metadata)| metadata))
    }

    /// The size of the file, and its digest.
    pub async fn algo_outline(&self, id: CbotId) -> Result<Option<(usize, Fingerprint)>> {
        let found: Option<(i32, _)> =
            self.db.first("select size_bytes, sha256 from cbots where id = $1", &[&id]).await?;
        Ok(found.map(|(bytes, digest)| (bytes.unsigned_abs() as usize, digest)))
    }

    pub async fn algo(&self, id: CbotId) -> Result<Option<Vec<u8>>> {
        let sealed: Option<Vec<u8>> =
            self.db.column("select sealed_content from cbots where id = $1", &[&id]).await?.pop();
        sealed.map(|sealed| self.keyring.open(id.0, &sealed)).transpose()
    }
}
