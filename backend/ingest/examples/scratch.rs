//! Throwaway.
use shoal_ingest::*;
fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let mut options = shoal_protocol::ReadingOptions::default();
    let (mut labels, mut brief) = (None, false);
    for arg in &args[1..] {
        match arg.split_once('=') {
            Some(("labels", p)) => labels = Some(Source { path: p.into(), name: p.into() }),
            Some((k, v)) => options.set(k, v).unwrap(),
            None => brief = true,
        }
    }
    let dir = tempfile::tempdir().unwrap();
    let request = Request {
        file: Source { path: args[0].clone().into(), name: "file".into() },
        labels,
        options,
        purpose: Purpose::Training,
    };
    let place =
        Workplace { scratch: dir.path(), room: 1 << 40, most_bytes: 1 << 40, progress: &Progress::default() };
    let start = std::time::Instant::now();
    match ingest(&request, &dir.path().join("out"), &place) {
        Ok(Ingested { description: d, .. }) if brief => println!("{} {} {:?}", d.sha256, d.rows, d.classes),
        Ok(Ingested { description: d, .. }) => {
            println!(
                "{:?} {} rows {} {:?} {} {:?}",
                start.elapsed(),
                &d.sha256[..8],
                d.rows,
                d.task,
                d.target,
                &d.classes[..d.classes.len().min(5)]
            );
            println!(
                "  {}",
                d.columns
                    .iter()
                    .take(18)
                    .map(|c| format!("{}:{:.3}:{}", c.name, format!("{:?}", c.kind), c.missing))
                    .collect::<Vec<_>>()
                    .join(" ")
            );
            println!("  {:?}", d.warnings);
        }
        Err(e) => {
            eprintln!("{e}");
            std::process::exit(1)
        }
    }
}
