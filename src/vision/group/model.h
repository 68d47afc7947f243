// The parts of the family GROUP_VIT.
#pragma once

#include "vision/group/layers.h"
#include "vision/vit.h"

// config.c

Group group_of(GroupKind kind);
bool group_vit_settle(VitConfig *config, Error *error);
int64_t group_vit_fields(Field fields[MAX_FAMILY_FIELDS], VitConfig *config);

// model.c, for the tests of each layer's symmetry

GroupLayers group_vit_layers(Graph *graph, const GroupConfig *config);
Plane group_vit_features(const Vit *vit, Graph *graph); // what the head pools
