import pytest

from support.slider import TABLE, Slider


@pytest.fixture(scope="session")
def slider(tmp_path_factory):
    """With two policies that hold the mass 0.25 m off the middle, and recordings of them."""
    slider = Slider(tmp_path_factory.mktemp("a slider"))
    slider.aside, slider.table_aside = slider.policy("aside", [1.0]), slider.policy("table", [0.0, 0, 1], TABLE)
    slider.noisy, slider.calm = slider.record("noisy", slider.aside, 0.5), slider.record("calm", slider.aside, 0, 6)
    slider.table_noisy = slider.record("table", slider.table_aside, 0.7)
    return slider
