from platewise.columns import select_feature_columns


def test_excludes_metadata_positions_and_object_numbers():
    features = [
        "Cells_AreaShape_Area",
        "Cells_AreaShape_BoundingBoxArea",
        "Cells_Neighbors_NumberOfNeighbors_5",
        "Translocation_Ratio",
    ]
    non_features = [
        "Metadata_Dose",
        "Cells_Location_MaxIntensity_X_DNA",
        "Nuclei_AreaShape_Center_X",
        "AreaShape_BoundingBoxMinimum_Y_cells",
        "Cells_Neighbors_FirstClosestObjectNumber_5",
        "Cells_Number_Object_Number",
        "Cytoplasm_Parent_Cells",
        "ImageNumber",
    ]
    assert select_feature_columns(non_features + features) == features
