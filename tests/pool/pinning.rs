//! Which CPUs workers get, whatever their callers are pinned to.

use unsnag::{Executor, Pool, ThreadBudget};

use crate::on;

fn allowed() -> String {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    list.unwrap().trim().to_owned()
}

fn last_of(list: &str) -> usize {
    list.rsplit([',', '-']).next().unwrap().parse().unwrap()
}

fn pin_this_thread(cpu: usize) {
    // SAFETY: zeros are an empty set, which has the size given.
    let outcome = unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(cpu, &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    assert_eq!(outcome, 0);
}

#[test]
fn pinned_workers_keep_to_their_cpus_and_the_caller_stays_free() {
    let before = allowed();
    let last = last_of(&before);
    on(Pool::builder().threads(2).pin_to([last, last]), |pool| {
        let seen = pool.team(5, |_| allowed()).unwrap();
        assert_eq!((&seen[0], &seen[1..]), (&before, &vec![last.to_string(); 4][..]));
    });

    let refusal =
        |cpus: &[usize]| Pool::builder().pin_to(cpus.to_vec()).build().unwrap_err().to_string();
    assert!(refusal(&[last, 8000]).ends_with("this process cannot use CPU 8000"));
    assert!(refusal(&[usize::MAX]).contains("cannot use CPU"));
    assert!(refusal(&[]).contains("CPUs to pin to is 0"));
}

#[test]
fn pinned_caller_does_not_confine_the_pool() {
    let (all, budget) = (allowed(), ThreadBudget::from_env().unwrap());
    let cpus = std::thread::available_parallelism().unwrap().get();
    let built_earlier = Pool::builder().threads(cpus).build().unwrap();
    let check = |pool: &Pool| {
        assert_eq!(pool.parallelism(), cpus);
        let seen = pool.team(2, |_| allowed()).unwrap();
        assert_eq!(seen, [last_of(&all).to_string(), all.clone()]);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            pin_this_thread(last_of(&all));
            check(&built_earlier);
            on(Pool::builder().threads(cpus + 1), check);
            assert_eq!(ThreadBudget::from_env(), Ok(budget));
        });
    });
}

/// Runs `report_cpus` in a child whose main thread `prepare` has pinned, and gives its line.
fn child_reports(prepare: impl FnOnce(&mut std::process::Command)) -> String {
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    prepare(child.args(["--ignored", "--nocapture", "report_cpus"]));
    let output = child.output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let lines = String::from_utf8(output.stdout).unwrap();
    lines.lines().find_map(|line| line.split_once("CPUs: ")).unwrap().1.to_owned()
}

#[test]
#[ignore = "run in a child by the tests below"]
fn report_cpus() {
    let pool = Pool::builder().threads(4096).build().unwrap();
    let workers = pool.team(2, |_| allowed()).unwrap().remove(1);
    println!("CPUs: {} for kernels, {workers} for workers, {} here", pool.parallelism(), allowed());
}

#[test]
fn libgomp_that_binds_the_main_thread_does_not_confine_the_pool() {
    let (all, cpus) = (allowed(), std::thread::available_parallelism().unwrap());
    let first = all.split([',', '-']).next().unwrap();
    // It comes with the C compiler that links this test.
    let variables = [("LD_PRELOAD", "libgomp.so.1"), ("OMP_PROC_BIND", "true")];
    let line = child_reports(|child| _ = child.envs(variables));
    assert_eq!(line, format!("{cpus} for kernels, {all} for workers, {first} here"));
}

#[test]
fn process_that_was_started_on_one_cpu_stays_there() {
    let last = last_of(&allowed());
    let start = move || (pin_this_thread(last), child_reports(|_| ())).1;
    let line = std::thread::spawn(start).join().unwrap();
    assert_eq!(line, format!("1 for kernels, {last} for workers, {last} here"));
}
