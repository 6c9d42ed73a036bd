"""Construction of the first-order filter that the settings specify."""

from fastkmcc.kernels import Radial
from fastkmcc.online import spectra
from fastkmcc.online.exact import ExactFilter, ExactState
from fastkmcc.online.first_order import FirstOrderFilter
from fastkmcc.online.fourier import FourierFilter, FourierState
from fastkmcc.online.settings import Settings
from fastkmcc.online.training_loop import configure_filter


def create_filter(settings: Settings, n_features: int) -> FirstOrderFilter:
    if settings.n_components is None:
        return ExactFilter(settings, n_features)
    assert isinstance(settings.kernel, Radial)
    features = settings.features or spectra.draw_fourier_features(
        settings.kernel.smoothness, settings.n_components, n_features, settings.seed
    )
    return FourierFilter(settings, *features)


def restore_filter(settings: Settings, stored: ExactState | FourierState) -> FirstOrderFilter:
    model: FirstOrderFilter
    if isinstance(stored, ExactState) and settings.n_components is None:
        model = ExactFilter.from_state(settings, stored)
    elif isinstance(stored, FourierState) and settings.n_components == len(stored.phases):
        model = FourierFilter.from_state(settings, stored)
    else:
        raise ValueError(f"the stored filter does not match n_components={settings.n_components}")
    configure_filter(model)
    return model
