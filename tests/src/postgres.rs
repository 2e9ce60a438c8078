//! A Postgres server of the test's own.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tokio::sync::OnceCell;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::{Process, eventually, program, shell};

const PROGRAMS: &str = "$(ls -d /usr/lib/postgresql/*/bin | sort -V | tail -1)";
const AS_POSTGRES: &str = "setpriv --reuid postgres --regid postgres --clear-groups";

/// A running Postgres server that trusts every connection over loopback. It ends when dropped.
pub struct Postgres {
    /// The address that the server listens at.
    pub address: SocketAddr,
    /// The server's data folder.
    pub folder: PathBuf,
    process: Process,
}

impl Postgres {
    /// Starts a server with an empty database. Whatever was in `folder` is deleted.
    pub async fn create(folder: &Path, address: SocketAddr) -> Self {
        let path = folder.display();
        let template = template().await.display();
        shell(&format!("rm -rf {path}; mkdir -p {path}; tar -C {path} -xf '{template}'")).await;
        Self::start(folder, address).await
    }

    /// Starts a streaming standby of `primary`. Whatever was in `folder` is deleted.
    pub async fn standby_of(primary: SocketAddr, folder: &Path, address: SocketAddr) -> Self {
        let host = primary.ip();
        let port = primary.port();
        let path = folder.display();
        shell(&format!(
            "rm -rf {path}; install -d -m 700 -o postgres -g postgres {path}; cd {path}
             {AS_POSTGRES} {PROGRAMS}/pg_basebackup -U postgres -h {host} -p {port} -R -c fast --no-sync -D {path}"
        ))
        .await;
        Self::start(folder, address).await
    }

    async fn start(folder: &Path, address: SocketAddr) -> Self {
        let mut command = Command::new(shell(&format!("echo {PROGRAMS}/postgres")).await);
        command.args([
            "-D",
            ".",
            "-k",
            "",
            "-h",
            &address.ip().to_string(),
            "-p",
            &address.port().to_string(),
        ]);
        command
            .current_dir(folder)
            .uid(shell("id -u postgres").await.parse().unwrap())
            .gid(shell("id -g postgres").await.parse().unwrap());
        let process = Process::spawn(command, &folder.with_extension("log")).ended_by(Signal::QUIT);
        let postgres = Self { address, folder: folder.to_owned(), process };
        postgres.connect().await;
        postgres
    }

    /// Returns the process id of the server's main process.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Returns the URL that connects straight to this server.
    pub fn url(&self) -> String {
        Self::url_via(&[self.address])
    }

    /// Returns a URL that lists these addresses, which may be those of proxies or of several servers.
    pub fn url_via(addresses: &[SocketAddr]) -> String {
        format!(
            "postgres://postgres@{}/postgres",
            addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",")
        )
    }

    /// Waits until the server answers, and returns a new connection.
    pub async fn connect(&self) -> Client {
        let (client, connection) =
            eventually("Postgres answers", async || tokio_postgres::connect(&self.url(), NoTls).await.ok())
                .await;
        tokio::spawn(connection);
        client
    }

    /// Runs SQL on a new connection. Returns the first value of the last row, or an empty string if there is none.
    pub async fn query(&self, sql: &str) -> String {
        let messages =
            self.connect().await.simple_query(sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}"));
        let mut values = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        values.next_back().unwrap_or_default().to_owned()
    }

    /// Changes a setting, and has the server reload its configuration.
    pub async fn set(&self, setting: &str, value: &str) {
        self.query(&format!("alter system set {setting} = '{value}'")).await;
        self.query("select pg_reload_conf()").await;
    }

    /// Changes a setting that Postgres reads only at its start, and restarts the server.
    pub async fn restart_with(&mut self, setting: &str, value: &str) {
        self.set(setting, value).await;
        self.process.end(Signal::INT).await;
        self.restart().await;
    }

    /// Compares the counts that triggers keep with the rows that they stand for, and describes any difference.
    pub async fn miscount(&self) -> Option<String> {
        let sql = "
            with kept as (
                select row(node_id, slots, reserved_mib, reserved_by_runs_mib)::text from loads where slots <> 0
                union all select unfinished::text from unfinished
            ), counted as (
                select row(node_id, count(*), sum(memory_mib), sum(memory_mib * (kind = 'run')::int))::text
                from attempts join instances i on i.id = instance_id where holds_slot group by node_id
                union all select row(user_id, kind, sweep_id, state, count(*))::text
                from instances where ended_at is null group by user_id, kind, sweep_id, state
            )
            select string_agg(row, ' ') \
            from ((table kept except table counted) union (table counted except table kept)) wrong";
        let wrong = self.query(sql).await;
        if wrong.is_empty() { None } else { Some(format!("miscounted: {wrong}")) }
    }

    /// Ends the server without a checkpoint, as a crash would.
    pub async fn crash(&mut self) {
        self.process.end(Signal::QUIT).await;
    }

    /// Starts the server again after it has ended, and waits until it answers.
    pub async fn restart(&mut self) {
        self.process.restart();
        self.connect().await;
    }
}

/// Returns the archive of an empty data folder, which is far quicker to unpack than `initdb` is to run.
async fn template() -> &'static Path {
    static ARCHIVE: OnceCell<PathBuf> = OnceCell::const_new();
    let make = async || {
        let archive = program("cfleetd").with_file_name("postgres.tar");
        let path = archive.display();
        shell(&format!(
            "data=$(mktemp -d -p /tmp); chown postgres: $data; cd $data
             {AS_POSTGRES} {PROGRAMS}/initdb -U postgres --auth=trust --no-sync --encoding=UTF8 --locale=C -D $data
             echo 'host all,replication all 127.0.0.0/8 trust' >> pg_hba.conf
             printf '%s\\n' shared_buffers=16MB wal_retrieve_retry_interval=200ms wal_keep_size=256MB >> postgresql.conf
             tar -cf '{path}'.$$ .; mv '{path}'.$$ '{path}'; rm -r $data"
        ))
        .await;
        archive
    };
    ARCHIVE.get_or_init(make).await
}
