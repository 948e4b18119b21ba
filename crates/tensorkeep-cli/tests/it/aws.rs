//! S3's regions, and AWS's profiles. Every test names a loopback endpoint and its own keys.

use std::fs;

use crate::{
    remote::sample,
    server::{Fault, Server},
    support::Folder,
};

struct Setup {
    server: Server,
    folder: Folder,
}

impl Setup {
    /// `URL` in `config` stands for the server's.
    fn new(config: &str, credentials: &str) -> Self {
        let (server, folder) = (Server::start(), Folder::new());
        server.put("bucket/m", sample());
        fs::create_dir(folder.path(".aws")).unwrap();
        fs::write(folder.path(".aws/config"), config.replace("URL", &server.url)).unwrap();
        fs::write(folder.path(".aws/credentials"), credentials).unwrap();
        Self { server, folder }
    }

    fn run(&self, line: &str, variables: &[(&str, &str)]) -> crate::support::Run {
        // Should a profile's keys be missed, the client still asks nothing but this server.
        let metadata = [("AWS_METADATA_ENDPOINT", &*self.server.url)];
        self.folder.run_with(line, &[variables, &metadata].concat())
    }

    /// The key and the region of each request since the last call, without repeats.
    fn signers(&self) -> Vec<String> {
        let signer = |authorization: String| {
            let scope: Vec<_> = authorization.split_once("Credential=").unwrap().1.split('/').collect();
            format!("{} {}", scope[0], scope[2])
        };
        let mut signers: Vec<_> =
            self.server.state().log.drain(..).map(|request| signer(request.authorization.unwrap())).collect();
        signers.dedup();
        signers
    }
}

const KEYS: &str = "[default]\naws_access_key_id = USUAL\naws_secret_access_key = secret\n";

#[test]
fn a_bucket_in_another_region_is_asked_there() {
    let setup = Setup::new("[default]\nendpoint_url = URL", KEYS);
    for status in [301, 400] {
        setup.server.state().faults = [Fault::Reply(status, "x-amz-bucket-region: eu-north-1\r\n", "")].into();
        setup.run("diff spirals.pt s3://bucket/m", &[]).succeeds();
        assert_eq!(setup.signers(), ["USUAL us-east-1", "USUAL eu-north-1"]);
    }

    setup.server.state().faults = [Fault::Reply(301, "x-amz-bucket-region: eu-north-1\r\n", "")].into();
    setup.server.state().always = Some(Fault::Status(403));
    setup.run("convert spirals.pt s3://bucket/new.pt", &[]).fails_with("denied (403)");
    assert_eq!(setup.signers(), ["USUAL us-east-1", "USUAL eu-north-1"]);

    setup.server.state().always = Some(Fault::Reply(301, "x-amz-bucket-region: other.example/\r\n", ""));
    setup.run("inspect s3://bucket/m", &[]).fails_with("redirect");
    assert_eq!(setup.signers(), ["USUAL us-east-1"]);
}

#[test]
fn variables_come_before_a_profile() {
    let config = "\u{feff}# Mine\r\n[default]\r\n  region = eu-west-1\r\n  endpoint_url = URL\r\n\r\n\
        [profile Work]\nservices = local\naws_access_key_id = OVERRULED\ns3 =\n  region = nested\n\
        [services local]\ns3 =\n  endpoint_url = URL\n";
    let work = "[Work]\nAWS_ACCESS_KEY_ID=WORK\naws_secret_access_key=a#b\naws_session_token=to;ken==\n";
    let setup = Setup::new(config, &[KEYS, work].concat());
    let own = [("AWS_ACCESS_KEY_ID", "OWN"), ("AWS_SECRET_ACCESS_KEY", "key"), ("AWS_DEFAULT_REGION", "ap-east-1")];
    for (variables, signer) in [(&[][..], "USUAL eu-west-1"), (&own, "OWN ap-east-1")] {
        setup.run("inspect s3://bucket/m", variables).succeeds();
        assert_eq!(setup.signers(), [signer]);
    }
    let leftovers = [("AWS_ACCESS_KEY_ID", ""), ("AWS_REGION", " "), ("AWS_SESSION_TOKEN", "STALE")];
    setup.run("inspect s3://bucket/m", &leftovers).succeeds();
    assert!(!setup.server.state().log[0].head.contains("STALE"));
    assert_eq!(setup.signers(), ["USUAL eu-west-1"]);

    setup.run("inspect s3://bucket/m", &[("AWS_PROFILE", "Work")]).succeeds();
    assert!(setup.server.state().log[0].head.contains("x-amz-security-token: to;ken=="));
    assert_eq!(setup.signers(), ["WORK us-east-1"]);
    setup.run("inspect s3://bucket/m", &[("AWS_PROFILE", "absent")]).fails_with("the AWS profile `absent`");
}

#[cfg(unix)]
#[test]
fn a_program_may_give_the_keys() {
    use std::os::unix::fs::PermissionsExt;

    let config = "[default]\nendpoint_url = URL\ncredential_process = ./aws 'with space'\n\
        [profile sso]\nendpoint_url = URL\nsso_session = company\n\
        [profile broken]\nendpoint_url = URL\ncredential_process = /bin/echo PRIVATE\n";
    let setup = Setup::new(config, "");
    let program = r#"#!/bin/sh
echo '{"Version": 1, "AccessKeyId": "ARGS'$#'", "SecretAccessKey": "s", "Expiration": "2020-01-01T00:00:00+00:00"}'"#;
    fs::write(setup.folder.path("aws"), program).unwrap();
    fs::set_permissions(setup.folder.path("aws"), fs::Permissions::from_mode(0o755)).unwrap();

    setup.run("inspect s3://bucket/m", &[]).succeeds();
    assert_eq!(setup.signers(), ["ARGS1 us-east-1"]);
    setup.run("inspect s3://bucket/m", &[("AWS_PROFILE", "sso"), ("PATH", ".")]).succeeds();
    assert_eq!(setup.signers(), ["ARGS4 us-east-1"]);
    setup.run("inspect s3://bucket/m", &[("AWS_PROFILE", "sso"), ("PATH", "none")]).fails_with("uses SSO or a role");
    let run = setup.run("inspect s3://bucket/m", &[("AWS_PROFILE", "broken")]);
    run.fails_with("printed no credentials");
    assert!(!run.stderr.contains("PRIVATE"));
}
