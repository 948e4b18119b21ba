//! Servers that fail, refuse or are odd.

use std::time::{Duration, Instant};

use tensorkeep::{Checkpoint, ErrorKind, Format};

use crate::{
    remote::{matrices, sample},
    server::{Fault, Server},
    support::Folder,
};

/// The variables that make `server` the S3 endpoint.
fn as_s3(server: &Server) -> [(&str, &str); 4] {
    [
        ("AWS_ENDPOINT_URL", &server.url),
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", "key"),
        ("AWS_SESSION_TOKEN", "PRIVATE"),
    ]
}

/// The requests for a small file whose first try fails, and for the configuration beside it.
const TWICE_AND_CONFIG: usize = 3;

#[test]
fn passing_faults_are_retried_even_inside_a_tokio_runtime() {
    let (server, local) = (Server::start(), matrices(3, 300, 300));
    let url = server.put("model", local.to_bytes(Format::Safetensors).unwrap());
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        for fault in [Fault::Reset, Fault::ShortBody, Fault::Status(429), Fault::Status(500), Fault::Status(503)] {
            server.state().faults.extend([fault.clone(), fault.clone()]);
            let remote = Checkpoint::open(&url).unwrap();
            server.state().faults.extend([fault.clone(), fault]);
            assert_eq!(remote.read_all().unwrap(), local.read_all().unwrap());
            assert!(server.state().faults.is_empty());
        }
    });
}

#[test]
fn silence_times_out_and_is_retried() {
    let server = Server::start();
    server.state().faults.push_back(Fault::Silence);
    Folder::new().run_with(&format!("verify {}", server.put("m", sample())), &[("TENSORKEEP_TIMEOUT", "1")]).succeeds();
    assert_eq!(server.traffic().0, TWICE_AND_CONFIG);
}

#[test]
fn ignored_ranges_and_changed_objects_are_never_misread() {
    let (server, local) = (Server::start(), matrices(3, 300, 300));
    let bytes = local.to_bytes(Format::Safetensors).unwrap();
    let url = server.put("model", bytes.clone());
    let opened_before = Checkpoint::open(&url).unwrap();
    server.state().always = Some(Fault::IgnoreRange);
    assert_eq!(Checkpoint::open(&url).unwrap().read_all().unwrap(), local.read_all().unwrap());
    assert!(matches!(opened_before.read_all().unwrap_err().kind(), ErrorKind::Network(_)));

    server.state().always = None;
    server.put("model", bytes);
    assert!(matches!(opened_before.read_all().unwrap_err().kind(), ErrorKind::Changed));
    assert!(matches!(Checkpoint::open(server.put("empty", Vec::new())).unwrap_err().kind(), ErrorKind::Empty));
}

#[test]
fn refusals_say_what_to_do_and_print_no_secret() {
    let (server, folder) = (Server::start(), Folder::new());
    let line = format!("inspect {}?signature=SECRET", server.put("m", sample()).replace("//", "//user:SECRET@"));
    assert!(!folder.run(&line).succeeds().stdout.contains("SECRET"));
    assert!(server.state().log.iter().all(|request| request.target.ends_with("?signature=SECRET")));
    for (status, words) in
        [(401, "denied (401); use a signed link"), (403, "denied (403)"), (404, "check the URL"), (400, "status 400")]
    {
        server.state().always = Some(Fault::Status(status));
        let run = folder.run(&line);
        run.fails_with(words);
        assert!(!run.stderr.contains("SECRET"), "{}", run.stderr);
    }
}

#[test]
fn a_wait_that_the_server_asks_for_is_kept_unless_it_is_too_long() {
    let (server, folder) = (Server::start(), Folder::new());
    let url = server.put("bucket/m", sample());
    for (place, headers) in [(&*url, "ratelimit: \"resolvers\";r=0;t=1\r\n"), ("s3://bucket/m", "retry-after: 2\r\n")] {
        server.state().faults.push_back(Fault::Reply(429, headers, ""));
        let start = Instant::now();
        folder.run_with(&format!("verify {place}"), &as_s3(&server)).succeeds();
        assert!(start.elapsed() >= Duration::from_secs(2));
        assert_eq!(server.traffic().0, TWICE_AND_CONFIG);
    }
    server.state().always = Some(Fault::Reply(429, "retry-after: 86400\r\n", ""));
    folder.run(&format!("verify {url}")).fails_with("try again in 86400 s");
}

#[test]
fn odd_headers_and_one_short_download_fail_no_read() {
    let (server, folder) = (Server::start(), Folder::new());
    let url = server.put("bucket/m", sample());
    server.state().headers = "last-modified: 2026-01-02T03:04:05Z\r\ncontent-disposition: inline; filename=modèle\r\n";
    folder.run_with(&format!("diff {url} s3://bucket/m"), &as_s3(&server)).succeeds();

    server.state().faults.extend([Fault::IgnoreRangeAndEndEarly, Fault::IgnoreRange]);
    folder.run(&format!("diff {url} spirals.pt")).succeeds();
}

#[test]
fn a_buckets_error_keeps_its_code_and_nothing_else_of_the_reply() {
    let (server, folder) = (Server::start(), Folder::new());
    for (status, body, code) in [
        (400, "<Error><Code>ExpiredToken</Code><Token-0>PRIVATE</Token-0></Error>", "ExpiredToken"),
        (403, "<Error><Code>RequestTimeTooSkewed</Code></Error>", "RequestTimeTooSkewed"),
        (404, "<Error><Code>NoSuchBucket</Code></Error>", "NoSuchBucket"),
    ] {
        server.state().always = Some(Fault::Reply(status, "", body));
        let run = folder.run_with("inspect s3://bucket/m", &as_s3(&server));
        run.fails_with(code);
        assert!(!run.stderr.contains("PRIVATE"), "{}", run.stderr);
    }
}

#[test]
fn a_buckets_credentials_follow_no_redirect() {
    let (bucket, other, folder) = (Server::start(), Server::start(), Folder::new());
    other.put("bucket/m", sample());
    bucket.state().always = Some(Fault::Redirect(other.url.clone()));
    folder.run_with("diff spirals.pt s3://bucket/m", &as_s3(&bucket)).succeeds();
    assert!(bucket.state().log[0].head.contains("PRIVATE"));
    assert!(
        other.state().log.iter().all(|request| !request.head.contains("PRIVATE") && request.authorization.is_none())
    );
}

#[test]
#[cfg(unix)]
fn ctrl_c_ends_a_stalled_conversion_and_leaves_nothing() {
    let (server, folder) = (Server::start(), Folder::new());
    let url = server.put("model", matrices(3, 1000, 1000).to_bytes(Format::Safetensors).unwrap());
    server.state().always = Some(Fault::StallAfterStart);
    let mut command = folder.command(&format!("convert {url} out.pt"), &[("TENSORKEEP_TIMEOUT", "3000")]);
    let child = command.stderr(std::process::Stdio::piped()).spawn().unwrap();
    while server.state().log.iter().all(|request| request.head.contains("bytes=0-")) {
        std::thread::sleep(Duration::from_millis(10));
    }
    std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    let stderr = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
    assert!(stderr.contains("cancelled"), "{stderr}");
    assert_eq!(folder.files(), ["spirals.pt"]);
}
