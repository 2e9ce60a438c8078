//! `cfleet run` and `cfleet backtest`: from local files to an instance.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cfleet_api_types::{Instance, NewInstance};
use cfleet_ctrader_cli::{ParameterName, Period, Symbol};
use cfleet_types::{Blob, Image, Name, Text};

use crate::client::Client;
use crate::files::read_file;
use crate::options::{CbotFlags, ContainerFlags, pair};
use crate::output::Output;
use crate::params::read_cbotset;
use crate::watch;

#[derive(clap::Args)]
pub struct Work {
    #[command(flatten)]
    cbot: CbotFlags,
    /// Such as EURUSD; by default, the .cbotset's
    #[arg(long)]
    symbol: Option<Symbol>,
    /// Such as m5 or h1; by default, the .cbotset's
    #[arg(long)]
    period: Option<Period>,
    /// Set a parameter, over the .cbotset's value
    #[arg(long = "param", short, value_name = "NAME=VALUE", value_parser = pair::<ParameterName, String>)]
    parameters: Vec<(ParameterName, String)>,
    /// Do not check the parameters against the cBot's own list
    #[arg(long)]
    unchecked: bool,
    /// What to call the instance
    #[arg(long)]
    name: Option<Name>,
    #[command(flatten)]
    container: ContainerFlags,
    /// Print the id and do not wait
    #[arg(long, short)]
    detach: bool,
    /// Run a plain container of this image, in place of a cBot
    #[arg(long, help_heading = "Plain container", conflicts_with_all = [
        "cbot", "account", "symbol", "period", "parameters", "set", "secrets", "tag", "full_access", "unchecked",
    ])]
    image: Option<Image>,
    /// A file to put in /mnt/work
    #[arg(long = "file", value_name = "FILE", conflicts_with = "cbot", help_heading = "Plain container")]
    files: Vec<PathBuf>,
    /// The container's command
    #[arg(last = true, conflicts_with = "cbot", help_heading = "Plain container")]
    args: Vec<Text>,
}

impl Work {
    pub async fn submit(self, mut request: NewInstance, client: &Client, out: Output) -> Result<()> {
        if self.image.is_some() {
            let files = request.files.insert(Default::default());
            for path in &self.files {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                let earlier = files.insert(name.parse()?, Blob::new(read_file(path, Blob::MAX_LEN)?)?);
                ensure!(earlier.is_none(), "two files are called {name}");
            }
            (request.image, request.args) = (self.image, Some(self.args));
        } else {
            (request.symbol, request.period) = (self.symbol, self.period);
            request.parameters.get_or_insert_default().extend(self.parameters);
            request.unchecked = self.unchecked.then_some(true);
            let file = self.cbot.parameter_file().map(read_cbotset).transpose()?;
            self.cbot.fill(&mut request, file, client).await?;
        }
        request.name = self.name;
        self.container.fill(&mut request);
        let instance: Instance = client.create("/api/instances", &request).await?;
        watch::outcome(client, instance, self.detach, out).await
    }
}
