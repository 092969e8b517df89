use std::process::ExitCode;
use std::time::Duration;

use castflow_cast_channel::discover;

/// List the Cast devices on the local network, found by mDNS
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How long to listen for answers
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let devices = runtime.block_on(discover(Duration::from_secs(args.seconds)))?;
    anyhow::ensure!(
        !devices.is_empty(),
        "no Cast device answered within {} s. mDNS does not cross routers or most VPNs, but \
         `castflow send --device ADDRESS` does not need it",
        args.seconds
    );
    let width = devices.iter().map(|device| device.name.chars().count()).max().unwrap_or(0);
    for device in devices {
        let (name, address, model) =
            (device.name, device.address, device.model.unwrap_or_default());
        let limit = if device.has_video == Some(false) { " (audio only)" } else { "" };
        crate::console::print(format_args!("{name:width$}  {address:21}  {model}{limit}\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}
