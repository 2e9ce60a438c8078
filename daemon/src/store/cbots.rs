//! Uploaded cBots, which are `.algo` files. Each upload under one name is a version of that cBot.

use cfleet_api_types::{Cbot, CbotId, NewCbot, Page};
use cfleet_ctrader_cli::Metadata;
use cfleet_types::{Fingerprint, InstanceId, Name, UserId};
use postgres_types::Json;

use super::database::{Session, from_row, sql};
use super::locks::lock_user;
use super::{PageCursor, Result, Store};

from_row!(Cbot { id, name, size_bytes, sha256, uploaded_at, is_pinned });

/// The columns of a [`Cbot`]. They leave out the file, which can be large.
const COLUMNS: &str = "id, seq, name, size_bytes, sha256, uploaded_at, is_pinned";

impl Store {
    pub async fn cbots(&self, user: UserId, cursor: PageCursor) -> Result<Page<Cbot>> {
        let rows = sql!(
            "select {COLUMNS} from cbots where user_id = @user and seq < @before order by seq desc limit @limit"
                with [COLUMNS],
            user,
            before = cursor.before,
            limit = cursor.fetch_limit(),
        )
        .all(&self.db)
        .await?;
        cursor.page(rows)
    }

    /// Returns the user's cBot with this id, or the version that this name means: the pinned one, or else the latest.
    pub async fn find_cbot(&self, user: UserId, reference: &str) -> Result<Option<Cbot>> {
        sql!(
            "select {COLUMNS} from cbots where user_id = @user and lower(@reference) in (id::text, lower(name))
             order by is_pinned desc, seq desc limit 1" with [COLUMNS],
            user,
            reference,
        )
        .first(&self.db)
        .await
    }

    /// Returns the versions of the cBot with this name whose id or digest starts with `prefix`.
    pub async fn find_versions(&self, user: UserId, name: &str, prefix: &str) -> Result<Vec<Cbot>> {
        sql!(
            "select {COLUMNS} from cbots
             where user_id = @user and lower(name) = lower(@name)
               and (starts_with(id::text, lower(@prefix)) or starts_with(encode(sha256, 'hex'), lower(@prefix)))"
                with [COLUMNS],
            user,
            name,
            prefix,
        )
        .all(&self.db)
        .await
    }

    pub async fn cbot_names(&self, user: UserId) -> Result<Vec<Name>> {
        sql!("select distinct name from cbots where user_id = @user", user).column(&self.db).await
    }

    /// Stores a version of a cBot. A file that is stored under this name already just becomes the latest version again,
    /// and keeps its date.
    pub async fn add_cbot(&self, user: UserId, id: CbotId, cbot: &NewCbot) -> Result<Cbot> {
        let added = sql!(
            "insert into cbots (id, user_id, name, sha256, size_bytes, sealed_content)
             values (@id, @user, @name, @sha256, @size_bytes, @sealed_content)
             on conflict (user_id, lower(name), sha256) do update set seq = default
             returning {COLUMNS}" with [COLUMNS],
            id,
            user,
            name = cbot.name,
            sha256 = Fingerprint::of(&cbot.content),
            size_bytes = cbot.content.len() as i32,
            sealed_content = self.keyring.seal(id.0, &cbot.content),
        )
        .one(&self.db.for_bytes(cbot.content.len()))
        .await?;
        // The CLI of release 0.1.0 takes the first version in the list for the one that a name means.
        sql!(
            "update cbots set seq = default where user_id = @user and lower(name) = lower(@name) and is_pinned",
            user,
            name = cbot.name,
        )
        .execute(&self.db)
        .await?;
        Ok(added)
    }

    /// Makes the name mean the version `pinned` until further notice. Without one, the name goes on meaning the version
    /// that was pinned until the next upload.
    pub async fn pin_cbot(&self, user: UserId, name: &Name, pinned: Option<CbotId>) -> Result<()> {
        let pin = |session: Session| async move {
            // The lock on the user's row makes two pins happen one after the other.
            lock_user(&session, user).await?;
            sql!(
                "update cbots set is_pinned = false where user_id = @user and lower(name) = lower(@name) and is_pinned",
                user,
                name,
            )
            .execute(&session)
            .await?;
            sql!("update cbots set is_pinned = true, seq = default where id = @pinned", pinned)
                .execute(&session)
                .await
        };
        self.db.transaction(pin).await
    }

    /// Deletes a version of a cBot, or returns false if an unfinished instance, sweep or rollout uses it.
    pub async fn delete_cbot(&self, id: CbotId) -> Result<bool> {
        let delete = |session: Session| async move {
            // This waits for a submission that is under way, so the next statement sees it.
            sql!("select from cbots where id = @id for update", id).execute(&session).await?;
            let uses = sql!(
                "select from instances where cbot_id = @id and ended_at is null
                 union all select from sweeps where cbot_id = @id and ended_at is null
                 union all select from rollout_steps where is_open and @id = any(uses) limit 1",
                id,
            );
            if uses.exists(&session).await? {
                return Ok(false);
            }
            sql!("delete from cbots where id = @id", id).execute(&session).await?;
            Ok(true)
        };
        self.db.transaction(delete).await
    }

    /// Returns the cBot's metadata if that is known, or else the id of the inspection that is to find it out.
    ///
    /// An inspection is an instance in which the cTrader CLI prints the metadata. It gets the id `fresh` unless the
    /// cBot has one already, so callers who ask at the same time share one. `None` means that there is no such cBot.
    pub async fn metadata_or_inspection(
        &self,
        id: CbotId,
        fresh: InstanceId,
    ) -> Result<Option<std::result::Result<Metadata, InstanceId>>> {
        let found: Option<(Option<Json<Metadata>>, InstanceId)> = sql!(
            "update cbots set inspection_id = coalesce(inspection_id, @fresh) where id = @id
             returning metadata, inspection_id",
            id,
            fresh,
        )
        .first(&self.db)
        .await?;
        Ok(found.map(|(metadata, inspection)| metadata.map(|Json(metadata)| metadata).ok_or(inspection)))
    }

    /// Records that an inspection has ended, and stores the metadata if it found any. Another one can then begin.
    pub async fn settle_inspection(
        &self,
        id: CbotId,
        inspection: InstanceId,
        metadata: Option<&Metadata>,
    ) -> Result<()> {
        sql!(
            "update cbots
             set metadata = coalesce(@metadata, metadata), inspection_id = nullif(inspection_id, @inspection)
             where id = @id",
            id,
            inspection,
            metadata = metadata.map(Json),
        )
        .execute(&self.db)
        .await
    }

    /// Returns the cBot's metadata, if an inspection has found it.
    pub async fn metadata(&self, id: CbotId) -> Result<Option<Metadata>> {
        let metadata = sql!("select metadata from cbots where id = @id and metadata is not null", id)
            .optional_value(&self.db)
            .await?;
        Ok(metadata.map(|Json(metadata)| metadata))
    }

    /// Returns the size in bytes and the digest of the cBot's file, without reading the file.
    pub async fn algo_size_and_digest(&self, id: CbotId) -> Result<Option<(usize, Fingerprint)>> {
        let found: Option<(i32, Fingerprint)> =
            sql!("select size_bytes, sha256 from cbots where id = @id", id).first(&self.db).await?;
        Ok(found.map(|(bytes, digest)| (bytes.unsigned_abs() as usize, digest)))
    }

    /// Returns the content of the cBot's file.
    pub async fn algo(&self, id: CbotId) -> Result<Option<Vec<u8>>> {
        let sealed: Option<Vec<u8>> =
            sql!("select sealed_content from cbots where id = @id", id).optional_value(&self.db).await?;
        sealed.map(|sealed| self.keyring.open(id.0, &sealed)).transpose()
    }
}
