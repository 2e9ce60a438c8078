//! `cfleetd certificate`, which shows and replaces the self-signed certificate while bots keep running.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use cfleet_runtime::tls::{Identity, ServerTls};
use cfleet_types::Name;

use crate::settings::Settings;
use crate::store::{Actor, Store};

#[derive(clap::Subcommand)]
pub enum CertificateCommand {
    /// Print the certificate in PEM, for a browser or a system that is to trust it
    Show,
    /// Make a new certificate. Agents change over by themselves, and the former one is served to whoever has pinned it
    Rotate {
        /// A further name or address for the certificate, beside those of the running replicas and the console
        #[arg(long = "host", value_name = "HOST")]
        hosts: Vec<String>,
        /// Do so although some nodes have no pin. Those that trust the former certificate itself are cut off
        #[arg(long)]
        force: bool,
    },
    /// Stop serving the former self-signed certificates, once no node needs them
    Forget {
        /// Do so even if that cuts nodes off, which stops their failover runs
        #[arg(long)]
        force: bool,
    },
}

impl CertificateCommand {
    pub async fn run(self, settings: &Settings, store: &Store) -> Result<()> {
        let is_self_signed = matches!(settings.tls, ServerTls::SelfSigned);
        let shared = store.shared_identities().await?;
        match self {
            Self::Show => {
                ensure!(
                    is_self_signed,
                    "`tls.self_signed` is not set; your own certificate is in `tls.cert_file`"
                );
                print!("{}", shared.current.context("there is no self-signed certificate")?.chain())
            }
            Self::Rotate { hosts, force } => {
                ensure!(
                    is_self_signed,
                    "`tls.self_signed` is not set; to renew your own certificate, reload"
                );
                ensure!(!store.has_replica_of_first_release().await?, "upgrade all replicas first");
                refuse_to_cut_off(&store.nodes_that_may_pin(&[]).await?, "upgrade them first")?;
                if !force {
                    let advice = "run `cfleet-agent join --fingerprint` on them first, or give --force if they \
                                  connect through a proxy that has a certificate of its own";
                    refuse_to_cut_off(&store.nodes_without_pin().await?, advice)?;
                }
                let mut hosts = BTreeSet::from_iter(hosts);
                hosts.extend(settings.own_hosts());
                hosts.extend(store.replicas().await?.iter().map(|replica| replica.url.host()));
                let next = Identity::self_signed_for(hosts)?;
                store
                    .audited(Actor::default(), "Rotate the certificate", store.rotate_identity(&next))
                    .await?;
                println!("The new certificate has the fingerprint {}.", next.fingerprint()?);
                println!(
                    "Agents pin it within a minute. Give it to `cfleet login --fingerprint` and to the pools' user \
                     data, and then run `cfleetd certificate forget`."
                );
            }
            Self::Forget { force } => {
                let unwanted = shared.former.iter().chain(shared.current.iter().filter(|_| !is_self_signed));
                let unwanted = unwanted.map(Identity::fingerprint).collect::<Result<Vec<_>>>()?;
                if !force {
                    let advice = if is_self_signed {
                        "wait for them"
                    } else {
                        "run `cfleet-agent join` on them again"
                    };
                    refuse_to_cut_off(&store.nodes_that_may_pin(&unwanted).await?, advice)?;
                }
                let forget = store.forget_identities(!is_self_signed);
                store.audited(Actor::default(), "Forget the former certificates", forget).await?;
                println!("Certificates that are no longer served: {}.", unwanted.len());
            }
        }
        Ok(())
    }
}

fn refuse_to_cut_off(nodes: &[Name], advice: &str) -> Result<()> {
    let names = Vec::from_iter(nodes.iter().map(Name::as_str)).join(", ");
    ensure!(nodes.is_empty(), "that would cut off these nodes, so {advice}: {names}");
    Ok(())
}
