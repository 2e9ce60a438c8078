//! The Dockerfile and the Compose file. Local images stand in for Debian's and Postgres's.

use std::path::PathBuf;
use std::process::Command;

use cfleet_tests::{Api, JOIN_TOKEN, OWNER, PASSWORD, Rig, SECRET_KEY, program, shell, tool};
use serde_json::json;

const BASE: &str = "localhost/cfleet/base-stand-in:test";
const POSTGRES: &str = "localhost/cfleet/postgres-stand-in:test";
const IMAGE: &str = "localhost/cfleet/cfleet:test";

/// The folder of a Compose project. The project is taken down when this is dropped.
struct Project(PathBuf);

impl Project {
    fn script(&self, arguments: &str) -> String {
        let folder = self.0.display();
        format!(
            "cd {folder}; export COMPOSE_PROJECT_NAME=cfleet-test-{}
             if docker compose version >/dev/null 2>&1; then docker compose {arguments}; \
             else docker-compose {arguments}; fi",
            std::process::id()
        )
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            Command::new("sh").args(["-c", &self.script("logs --tail 20")]).status().ok();
        }
        Command::new("sh").args(["-c", &self.script("down --volumes --timeout 5")]).output().ok();
    }
}

#[tokio::test]
async fn the_compose_file_runs_a_backtest() {
    let rig = Rig::new().await;
    let project = Project(rig.path("project"));
    let address = rig.address();
    let folder = project.0.display();
    let programs = program("cfleetd").with_file_name("");
    shell(&format!(
        "export DOCKER_BUILDKIT=0; mkdir -p {folder}/context; cp ../packaging/container/compose.yaml {folder}
         docker image inspect {BASE} >/dev/null 2>&1 ||
             tar -C {} --exclude='*docker*' --exclude='*containerd*' --exclude='libLLVM*' --exclude=./var/cache \
                 --exclude=./usr/share/doc --exclude=./usr/share/locale -c . | docker import - {BASE}
         docker build --tag {POSTGRES} --build-arg BASE={BASE} stand-in/postgres
         for name in cfleet cfleetd cfleet-agent; do install -s {}/$name {folder}/context; done
         docker build --tag {IMAGE} --build-arg BASE={BASE} --file ../packaging/container/Dockerfile {folder}/context",
        tool("system").display(),
        programs.display(),
    ))
    .await;
    let variables = format!(
        "CFLEET_IMAGE={IMAGE}\nPOSTGRES_IMAGE={POSTGRES}\nPOSTGRES_PASSWORD=in-the-test\nSECRET_KEY={SECRET_KEY}\n\
         JOIN_TOKEN={JOIN_TOKEN}\nOWNER_EMAIL={OWNER}\nOWNER_PASSWORD=\"{PASSWORD}\"\nCFLEET_ADDRESS={address}\n\
         ALLOWED_IMAGE_PREFIX=localhost/cfleet/\nDATA_ROOT={}\n",
        rig.path("agent").display()
    );
    std::fs::write(project.0.join(".env"), variables).unwrap();
    shell(&project.script("up --detach")).await;

    let api = Api::log_in(&format!("http://{address}")).await;
    let route = api
        .submit("backtest", "cp /mnt/work/given /mnt/work/report.json", json!({"files": {"given": "NDI="}}))
        .await;
    api.until_state(&route, "completed").await;
    assert_eq!(api.get(&format!("{route}/report.json")).await.ok(), 42);
}
