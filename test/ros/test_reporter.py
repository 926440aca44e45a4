"""A report in slices. It needs no ROS."""

from thrust_rl_ros.ros.diagnostics import Reporter


def reporter(seconds_at_a_time):
    done = []

    def slices():
        for part in "abc":
            done.append(part)
            yield

    return Reporter(slices, seconds_at_a_time), done


def test_without_time_to_spare_a_turn_is_one_slice():
    sliced, done = reporter(0)
    sliced.work()
    assert not done
    sliced.is_due = True
    for expected in ("a", "ab", "abc", "abc", "abc"):
        sliced.work()
        assert "".join(done) == expected


def test_with_time_to_spare_a_turn_is_a_whole_report():
    whole, done = reporter(60)
    whole.is_due = True
    whole.work()
    whole.work()
    assert "".join(done) == "abc"


def test_a_report_that_falls_due_during_another_follows_it():
    sliced, done = reporter(0)
    for turn in range(10):
        sliced.is_due |= turn < 2
        sliced.work()
    assert "".join(done) == "abcabc"


def test_a_faults_report_loses_nothing_of_the_one_under_way():
    sliced, done = reporter(0)
    sliced.is_due = True
    sliced.work()
    sliced.report_now()
    assert "".join(done) == "abcabc"
    sliced.work()
    assert len(done) == 6
