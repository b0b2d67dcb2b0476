/* Standardising float32 values in float64, where neither their squares nor their sums can leave the
 * range. */
#include "kernels/cpu/standardize_f64.h"

#define EACH_CHANNEL for (int64_t channel = 0; channel < p->channels; channel++)
#define EACH_POSITION                                                                              \
    for (int64_t i = 0, at = channel * p->channel_step; i < p->positions;                          \
         i++, at += p->position_step)

static double count_of(const gr_norm_group *p) { return (double)(p->positions * p->channels); }
static double weight_of(const gr_norm_group *p, int64_t channel) {
    return p->weight ? p->weight[channel] : 1;
}

gr_moments gr_moments_f64(const gr_norm_group *p) {
    double distances = 0, squares = 0;
    EACH_CHANNEL EACH_POSITION distances += (double)p->x[at] - p->x[0];
    double mean = p->centred ? p->x[0] + distances / count_of(p) : 0;
    EACH_CHANNEL EACH_POSITION squares += (p->x[at] - mean) * (p->x[at] - mean);
    return (gr_moments){mean, squares / count_of(p)};
}

void gr_standardize_f64(const gr_norm_group *p, gr_moments m) {
    double factor = 1 / sqrt(m.variance + p->eps);
    EACH_CHANNEL {
        double slope = factor * weight_of(p, channel), bias = p->bias ? p->bias[channel] : 0;
        EACH_POSITION p->out[at] = (float)((p->x[at] - m.mean) * slope + bias);
    }
}

/* With h = g weight and u the standardised x: (h - mean(h) - u mean(h u)) / deviation */
void gr_standardize_grad_f64(const gr_norm_group *p, gr_moments m, float *weight_grad,
                             float *bias_grad) {
    double factor = 1 / sqrt(m.variance + p->eps), level = 0, slope = 0;
    EACH_CHANNEL {
        double plain = 0, products = 0;
        EACH_POSITION {
            plain += p->g[at];
            products += p->g[at] * (p->x[at] - m.mean) * factor;
        }
        if (weight_grad) weight_grad[channel] = (float)products, bias_grad[channel] = (float)plain;
        if (p->centred) level += plain * weight_of(p, channel) / count_of(p);
        slope += products * weight_of(p, channel) / count_of(p);
    }
    EACH_CHANNEL EACH_POSITION {
        double h = p->g[at] * weight_of(p, channel), unit = (p->x[at] - m.mean) * factor;
        p->out[at] = (float)((h - level - unit * slope) * factor);
    }
}
