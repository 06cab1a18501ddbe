# The threaded parts under ThreadSanitizer. The keeper has no standard error and no exit status that
# anyone sees, so every process writes its reports to a file.

THREADS := $(abspath $(BUILD))/threads
THREAD_TESTS := \
	attach.py::test_the_target_survives_kill_9[recorder] \
	attach.py::test_a_settled_target_does_not_trap \
	control.py::test_a_detached_recording_gives_results_on_demand \
	control.py::test_each_span_has_what_ran_in_it \
	control.py::test_clients_that_hang_or_send_rubbish_disturb_nothing \
	counts.py::test_a_snapshot_and_a_reset_see_what_stubs_count \
	counts.py::test_counts_stay_exact_when_forks_bring_probes_on_the_file \
	counts.py::test_a_child_that_is_not_followed_is_not_counted \
	dotnet.py::test_marks_and_reset \
	families.py::test_a_fork_for_each_request_settles \
	families.py::test_a_library_that_is_overwritten_in_place_is_planned_again \
	library.py::test_each_consumer_hears_what_its_filter_lets_through \
	pool.py::test_a_probe_that_one_replica_hits_is_retired_in_the_others \
	pool.py::test_added_processes_are_sampled \
	profile.py::test_intervals_lose_nothing \
	trace.py::test_entries_stream_while_the_target_runs \
	trace.py::test_a_reset_forgets_the_stacks \
	trace.py::test_the_library_offers_samples_to_consumers

TSAN_OPTIONS := log_path=$(THREADS)/reports/tsan suppressions=$(CURDIR)/tests/support/tsan.txt \
	exitcode=0 atexit_sleep_ms=0 die_after_fork=0

# GCC 12's sanitizer cannot start under the wider address randomisation of newer kernels.
.PHONY: test-threads
test-threads: ## run some end-to-end tests under TSan, and fail on any report
	$(MAKE) BUILD=$(BUILD)/threads CFLAGS='-O1 -g1 -fsanitize=thread' \
		CPPFLAGS='-include tests/support/tsan.h' all
	$(RM) -r $(THREADS)/reports && mkdir -p $(THREADS)/reports $(BUILD)/fixtures
	ln -sf -t $(THREADS) ../dotnet ../fixtures
	TSAN_OPTIONS='$(TSAN_OPTIONS)' \
		TEST_CLIENT_FLAGS=-fsanitize=thread COVTRACE_BUILD=$(THREADS) setarch --addr-no-randomize \
		$(PYTHON) -B -m pytest -c tests/pytest.ini --timeout 300 -n 2 -k 'not (clang or O0 or O3)' \
		$(foreach test,$(THREAD_TESTS),'tests/e2e/test_$(test)')
	@while find /proc/[0-9]*/exe -lname $(THREADS)/covtrace 2> /dev/null | grep -q .; do sleep 0.1; done
	@! grep -r '' --no-filename $(THREADS)/reports
