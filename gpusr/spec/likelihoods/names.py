"""This module lists the losses that have a name."""

from gpusr.spec.likelihoods.base import Loss
from gpusr.spec.likelihoods.gamma import Gamma
from gpusr.spec.likelihoods.gaussian import Gaussian
from gpusr.spec.likelihoods.links import Link
from gpusr.spec.likelihoods.poisson import Poisson

LOSSES = {
    "squared": Loss(Gaussian),
    "relative": Loss(Gaussian, may_be_even=False, may_be_relative=True),
    "robust": Loss(Gaussian, may_be_relative=True, may_have_outliers=True, expects_outliers=True),
    "auto": Loss(Gaussian, may_be_relative=True, may_have_outliers=True),
    "poisson": Loss(Poisson, Link.LOG, may_have_outliers=True),
    "gamma": Loss(Gamma, Link.LOG, may_have_outliers=True),
}
